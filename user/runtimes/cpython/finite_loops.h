// Whether a `for` loop of a thread is on its way to its end.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "runtimes/cpython/interpreter.h"

namespace torchbpf::python {

class FiniteLoops {
 public:
  struct Advance {
    Nanos at = 0;
    std::string place;  // "convert.py:31"
  };

  // Call it for each inspection at which the thread has run.
  void Update(Interpreter& python, const PyThread& thread, Nanos now);
  std::optional<Advance> Latest() const;

 private:
  struct Loop {
    int64_t countdown = 0;
    Nanos counted_at = 0;
    Nanos seen_at = 0;
    // It has gone back although its callers have not moved, so a loop that may never end keeps starting it again.
    bool repeats = false;
    std::optional<Advance> advance;
  };

  void Note(uint64_t key, int64_t countdown, const PyFrame& frame, int line, Nanos now);

  Nanos updated_at_ = 0;
  std::map<uint64_t, Loop> loops_;  // By their place in the code, and the state of all that is around them.
};

}  // namespace torchbpf::python
