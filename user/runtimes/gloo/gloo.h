// PyTorch's Gloo backend: its groups, and the operation that a thread waits for.
#pragma once

#include "runtimes/runtime.h"

namespace torchbpf {

Runtime GlooRuntime();

}  // namespace torchbpf
