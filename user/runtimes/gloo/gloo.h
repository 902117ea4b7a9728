// PyTorch's Gloo backend: its groups, and the operation that a thread waits for.
#pragma once

#include <memory>

#include "runtimes/runtime.h"

namespace torchbpf {

std::unique_ptr<Runtime> MakeGloo();

}  // namespace torchbpf
