#pragma once

#include "runtimes/cpython/providers.h"

namespace torchbpf::python {

// If the thread waits for something that it has sent to an event loop, gives `resource` its parties and returns true.
bool AddEventLoop(const Readings& readings, Interpreter& python, const PyThread& thread, const Signal& signal,
                  Resource& resource);

}  // namespace torchbpf::python
