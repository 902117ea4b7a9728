// Waits for a PyMutex that is not one of Python's own locks: a critical section's, or an extension's.
#pragma once

#include <optional>

#include "runtimes/cpython/interpreter.h"
#include "runtimes/runtime.h"

namespace torchbpf::python {

std::optional<SeenWait> MutexWait(const Readings& readings, Interpreter& python, const PyThread& thread);

}  // namespace torchbpf::python
