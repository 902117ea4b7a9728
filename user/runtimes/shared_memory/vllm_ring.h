// vLLM's MessageQueue: a ring in shared memory. Each block has a byte that says it is written, and one for each reader.
#pragma once

#include "runtimes/cpython/interpreter.h"
#include "runtimes/runtime.h"

namespace torchbpf {

// Where a memoryview keeps the address of its data, after its header.
inline constexpr int kViewData = 40;

std::optional<SeenWait> RingWait(const Readings& readings, python::Interpreter& python, const python::PyThread& thread);

}  // namespace torchbpf
