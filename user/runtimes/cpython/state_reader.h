// Reads what python_state.h describes, for one thread, while the job runs.
#pragma once

#include <set>

#include "runtimes/cpython/interpreter.h"

namespace torchbpf::python {

enum class Detail {
  kNone,
  kLines,  // The values around the lines of the user's that it is on.
  kAll,    // All that can be compared with another rank.
};

struct Request {
  Detail detail = Detail::kNone;
  bool locals = false;          // Also all variables of the user's frames.
  std::set<std::string> sites;  // The lines from which ranks are known to have issued collectives.
};

// As Thread has them.
struct PythonState {
  std::optional<std::vector<Branch>> branches;
  Values values;
  SharedList<Interned<Decision>> decisions;
  std::string submodule;
};

// If Python may be running in the process, it gives only the values that several readings agree on.
PythonState ReadPythonState(Interpreter& python, const PyThread& thread, const Request& request);

}  // namespace torchbpf::python
