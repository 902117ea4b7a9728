// Condition and what is built on it: Event, Queue, Semaphore and Barrier. SimpleQueue too.
#pragma once

#include <optional>

#include "runtimes/cpython/interpreter.h"
#include "runtimes/runtime.h"

namespace torchbpf::python {

std::optional<SeenWait> ConditionWait(const Readings& readings, Interpreter& python, const PyThread& thread);

}  // namespace torchbpf::python
