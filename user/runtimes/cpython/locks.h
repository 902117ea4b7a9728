// The GIL, Lock, RLock, the import locks and the lock of a buffered file.
#pragma once

#include <optional>

#include "runtimes/cpython/awaited.h"
#include "runtimes/runtime.h"

namespace torchbpf::python {

std::optional<SeenWait> GilWait(const Readings& readings, Interpreter& python, const ThreadView& thread);
std::optional<SeenWait> ImportWait(const Readings& readings, Interpreter& python, const PyThread& thread);
std::optional<SeenWait> ThreadLockWait(const Readings& readings, Interpreter& python, const PyThread& thread);

}  // namespace torchbpf::python
