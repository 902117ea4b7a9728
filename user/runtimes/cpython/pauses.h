// Stop-the-world pauses. Without the GIL, a garbage collection or a fork first waits for all other threads to stop.
#pragma once

#include <optional>

#include "runtimes/cpython/interpreter.h"
#include "runtimes/runtime.h"

namespace torchbpf::python {

// Of the thread that has asked for a pause, or of one that has stopped for it.
std::optional<SeenWait> PauseWait(Interpreter& python, const PyThread& thread);

}  // namespace torchbpf::python
