// Reads what python_state.h describes, for one thread, while the job runs.
#pragma once

#include "runtimes/cpython/interpreter.h"

namespace torchbpf::python {

enum class Detail {
  kNone,
  kLines,  // The values around the lines of the user's that it is on.
  kAll,    // All that can be compared with another rank.
};

// As Thread has them.
struct PythonState {
  std::optional<std::vector<Branch>> branches;
  SharedList<Interned<Value>> values;
  SharedList<Interned<Decision>> decisions;
  std::string submodule;
};

// With `locals`, the values also have all variables of the user's frames. If Python may be running in the process, it
// gives only what several readings agree on.
PythonState ReadPythonState(Interpreter& python, const PyThread& thread, Detail detail, bool locals);

}  // namespace torchbpf::python
