// Which ways out of a function's tests have ever been taken, as far as its instructions show.
#pragma once

#include <vector>

#include "runtimes/cpython/bytecode.h"

namespace torchbpf::python {

// As Arm has them.
struct TracedArm {
  int line = 0;
  int first_line = 0;
  bool handler = false;
  bool leaves = false;
  bool ran = false;
};

// An arm is left out if none of its instructions would show that it has run, as with a bare `continue`. There are none
// unless some instruction of the function does.
std::vector<TracedArm> ArmsIn(const Instructions& instructions);

}  // namespace torchbpf::python
