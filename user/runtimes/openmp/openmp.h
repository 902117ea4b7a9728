// The barriers and locks of GNU OpenMP, and the barriers of LLVM's and Intel's.
#pragma once

#include "runtimes/runtime.h"

namespace torchbpf {

Runtime OpenMpRuntime();

}  // namespace torchbpf
