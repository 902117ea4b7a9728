// CPython: frames, thread names, the GIL and the waits of the standard library.
#pragma once

#include <memory>

#include "runtimes/runtime.h"

namespace torchbpf {

std::unique_ptr<Runtime> MakeCPython();

}  // namespace torchbpf
