// The GIL, Lock, RLock, the import locks and the lock of a buffered file.
#pragma once

#include <optional>

#include "runtimes/cpython/awaited.h"
#include "runtimes/runtime.h"

namespace torchbpf::python {

std::optional<SeenWait> GilWait(Scene& scene, Interpreter& python, const ThreadView& thread);
std::optional<SeenWait> ImportWait(Scene& scene, Interpreter& python, const PyThread& thread);
std::optional<SeenWait> ThreadLockWait(Scene& scene, Interpreter& python, const PyThread& thread);

}  // namespace torchbpf::python
