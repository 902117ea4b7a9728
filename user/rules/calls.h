// The call of the program that is behind an operation, from the stack that issued it.
#pragma once

#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "torchbpf/snapshot.h"

namespace torchbpf {

// PyTorch has many names for each collective, send and receive, and ranks may mix them. kAny for any other name.
CollectiveKind CollectiveNamed(absl::string_view name);

// What is not known is empty.
struct ProgramCall {
  std::string function;  // Of torch.distributed, such as "all_gather_object".
  std::string site;      // As Operation::site.
};

// The frames must have been marked. Those outside the innermost of the user's do not matter.
ProgramCall ProgramCallIn(const std::vector<Frame>& stack);

// Sets the operation's `site`, and its `called` unless the function is just one form of its kind.
void NoteCall(const ProgramCall& call, Operation& operation);

}  // namespace torchbpf
