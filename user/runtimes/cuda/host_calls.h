// Recognises, from its stack, a thread that is inside CUDA or NCCL on the program's behalf.
#pragma once

#include <optional>

#include "runtimes/cuda/gpu_use.h"

namespace torchbpf {

// Fills in the kind, the name and the return address. Nothing for the libraries' own threads.
std::optional<GpuCall> GpuCallOf(const ThreadView& thread);

}  // namespace torchbpf
