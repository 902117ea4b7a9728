// What torch.compile has compiled, from the records that Dynamo keeps of its latest compilations.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "runtimes/cpython/interpreter.h"

namespace torchbpf {

// Of one process. The first reading is where the recording begins.
class CompilationLog {
 public:
  void Read(python::Interpreter* python);

  // Nothing if there has been no compilation during the recording.
  std::optional<Recompilation> MostRecompiled() const;

  // The compiler runs a backward pass of its own to trace one. Those are no steps.
  int64_t TracedBackwardPasses() const;

 private:
  struct Function {
    Recompilation latest;
    bool has_backward = false;
  };

  bool recording_ = false;
  std::map<std::string, Function> functions_;  // By Dynamo's number for each.
};

}  // namespace torchbpf
