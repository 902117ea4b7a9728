// Threads that wait for a GPU, whether they sleep or spin.
#pragma once

#include "runtimes/cuda/gpu_use.h"
#include "runtimes/runtime.h"

namespace torchbpf {

GpuCalls ReadGpuCalls(const JobView& job);

// Completes what was read of NCCL with global ranks, kernels and the names of GPUs.
GpuReadings ReadDevices(const JobView& job, const GpuCalls& calls, PerProcess<GpuUse> nccl, const RankReadings& ranks);

Runtime CudaRuntime();

}  // namespace torchbpf
