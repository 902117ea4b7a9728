// What torch.distributed's Python side knows: the group that a thread is making, and the members of those made.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtimes/c10d/local_group.h"
#include "runtimes/cpython/interpreter.h"

namespace torchbpf {

// For a thread inside init_process_group or new_group. The group's one pending operation is named after the call.
std::optional<LocalGroup> GroupBeingJoined(python::Interpreter& python, const python::PyThread& thread);

// Global ranks, by rank in the group. Empty if unknown.
std::vector<int> RanksOfGroup(python::Interpreter& python, const std::string& name);

}  // namespace torchbpf
