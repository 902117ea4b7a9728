// NCCL's communicators, and PyTorch's process groups on top of them.
#pragma once

#include "runtimes/cpython/interpreter.h"
#include "runtimes/cuda/gpu_use.h"
#include "runtimes/process_roles.h"
#include "runtimes/runtime.h"

namespace torchbpf {

// Adds each process's NCCL groups to `groups`, after those that Python is making, which it does not add twice.
PerProcess<GpuUse> ReadNccl(const JobView& job, const python::Interpreters& pythons, const ProcessRoles& roles,
                            const GpuCalls& calls, LocalGroups& groups);

Runtime NcclRuntime();

}  // namespace torchbpf
