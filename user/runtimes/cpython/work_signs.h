#pragma once

#include "runtimes/cpython/interpreter.h"

namespace torchbpf::python {

// What in a thread's frames changes as it gets work done, also where it stays on one line of the user's code.
WorkSigns WorkSignsOf(Interpreter& python, const PyThread& thread);

}  // namespace torchbpf::python
