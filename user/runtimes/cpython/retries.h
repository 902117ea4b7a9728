#pragma once

#include <optional>

#include "runtimes/cpython/interpreter.h"
#include "runtimes/runtime.h"

namespace torchbpf::python {

// For a thread that sleeps between two tries of something that has failed. It waits for that to succeed.
std::optional<SeenWait> RetryWait(const Readings& readings, Interpreter& python, const PyThread& thread);

}  // namespace torchbpf::python
