// Which part of a PyTorch model a thread is in.
#pragma once

#include <span>
#include <string>

#include "runtimes/cpython/frames.h"
#include "runtimes/cpython/object_reader.h"

namespace torchbpf::python {

// As named_modules() has it, such as "layers.3". `known` has objects among which the model may be. Empty if the thread
// is in no module, or in the outermost.
std::string SubmoduleOf(ObjectReader& object_reader, Frames& frames, std::span<const PyFrame> stack,
                        std::span<const Address> known);

}  // namespace torchbpf::python
