// The variables of a frame, for --locals.
#pragma once

#include <vector>

#include "runtimes/cpython/frames.h"
#include "runtimes/cpython/object_reader.h"
#include "torchbpf/python_state.h"

namespace torchbpf::python {

// Each is of Aspect::kLocal, short, and masked. A script's top level has its globals, but for imports and definitions.
std::vector<Value> LocalsOf(ObjectReader& object_reader, Frames& frames, const PyFrame& frame, int number);

}  // namespace torchbpf::python
