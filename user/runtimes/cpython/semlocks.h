// multiprocessing's locks and semaphores. Each process records ownership only in its own copy of the object.
#pragma once

#include <optional>

#include "runtimes/cpython/interpreter.h"
#include "runtimes/runtime.h"

namespace torchbpf::python {

std::optional<SeenWait> SemLockWait(const Readings& readings, Interpreter& python, const PyThread& thread);

}  // namespace torchbpf::python
