// NCCL's communicators, and PyTorch's process groups on top of them.
#pragma once

#include <memory>

#include "runtimes/runtime.h"

namespace torchbpf {

std::unique_ptr<Runtime> MakeNccl();

}  // namespace torchbpf
