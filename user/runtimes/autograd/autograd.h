// PyTorch's autograd engine: who runs which node, and whom the caller of backward() waits for.
#pragma once

#include <memory>

#include "runtimes/runtime.h"

namespace torchbpf {

std::unique_ptr<Runtime> MakeAutograd();

}  // namespace torchbpf
