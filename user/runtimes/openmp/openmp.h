// The barriers and locks of GNU OpenMP, and the barriers of LLVM's and Intel's.
#pragma once

#include <memory>

#include "runtimes/runtime.h"

namespace torchbpf {

std::unique_ptr<Runtime> MakeOpenMp();

}  // namespace torchbpf
