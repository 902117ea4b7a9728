// Calls through the proxies of a multiprocessing manager.
#pragma once

#include <optional>

#include "runtimes/cpython/interpreter.h"
#include "runtimes/runtime.h"

namespace torchbpf::python {

std::optional<SeenWait> ProxyWait(const Readings& readings, Interpreter& python, const PyThread& thread);

// For a frame of `_callmethod`.
bool IsTimedProxyCall(Interpreter& python, const PyFrame& call);

}  // namespace torchbpf::python
