// The state of DDP's reducer.
#pragma once

#include "runtimes/cpython/interpreter.h"

namespace torchbpf {

// Whether a model near the thread has some gradients of its last backward pass, and still expects the rest.
bool HasUnreducedModel(python::Interpreter& python, const python::PyThread& thread);

}  // namespace torchbpf
