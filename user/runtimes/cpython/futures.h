// Who will complete the future, or the pool's result, that a thread waits for.
#pragma once

#include <optional>

#include "runtimes/cpython/interpreter.h"
#include "runtimes/runtime.h"

namespace torchbpf::python {

// For a thread that sleeps on a Condition.
std::optional<SeenWait> FutureWait(const Readings& readings, Interpreter& python, const PyThread& thread);

}  // namespace torchbpf::python
