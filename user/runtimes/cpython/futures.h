// concurrent.futures and multiprocessing's pools: which worker runs, or will run, the future that a thread waits for.
#pragma once

#include <optional>

#include "runtimes/cpython/interpreter.h"
#include "runtimes/runtime.h"

namespace torchbpf::python {

// For a thread that sleeps on a Condition.
std::optional<SeenWait> FutureWait(Scene& scene, Interpreter& python, const PyThread& thread);

}  // namespace torchbpf::python
