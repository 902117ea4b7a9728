#pragma once

#include <string>

#include "runtimes/cpython/interpreter.h"

namespace torchbpf::python {

// "ValueError: loss is nan", for a process that is shutting down after an exception. Otherwise empty.
std::string FatalException(Interpreter& python);

}  // namespace torchbpf::python
