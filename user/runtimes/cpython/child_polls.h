#pragma once

#include "runtimes/cpython/interpreter.h"
#include "runtimes/runtime.h"

namespace torchbpf::python {

// A loop that sleeps between calls of Popen.poll() or Process.is_alive().
std::optional<SeenWait> ChildPollWait(const Readings& readings, Interpreter& python, const PyThread& thread);

}  // namespace torchbpf::python
