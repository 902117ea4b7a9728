// CPython: frames, thread names, the GIL and the waits of the standard library.
#pragma once

#include "runtimes/runtime.h"

namespace torchbpf {

Runtime CPythonRuntime();

}  // namespace torchbpf
