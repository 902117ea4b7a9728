// Threads that wait for a GPU, whether they sleep or spin.
#pragma once

#include <memory>

#include "runtimes/runtime.h"

namespace torchbpf {

std::unique_ptr<Runtime> MakeCuda();

}  // namespace torchbpf
