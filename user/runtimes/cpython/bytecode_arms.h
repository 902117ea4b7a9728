// Which ways out of a function's tests have ever been taken, as far as its instructions show.
#pragma once

#include <map>

#include "runtimes/cpython/bytecode.h"
#include "torchbpf/python_state.h"

namespace torchbpf::python {

// By line. Sets only their `line`, `kind` and `arms`. An arm is left out if none of its instructions would show that it
// has run, as with a bare `continue`. There are none unless some instruction of the function does.
std::map<int, Decision> ArmsIn(const Instructions& instructions);

}  // namespace torchbpf::python
