// NCCL and CUDA, whose waits cannot be read. This only keeps such a job from being called healthy.
#pragma once

#include <memory>

#include "runtimes/runtime.h"

namespace torchbpf {

std::unique_ptr<Runtime> MakeGpu();

}  // namespace torchbpf
