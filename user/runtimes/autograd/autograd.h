// PyTorch's autograd engine: who runs which node, and whom the caller of backward() waits for.
#pragma once

#include "runtimes/runtime.h"

namespace torchbpf {

Runtime AutogradRuntime();

}  // namespace torchbpf
