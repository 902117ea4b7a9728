// Where a rank issued its collectives, from the Python tracebacks that the Flight Recorder keeps.
#pragma once

#include "runtimes/c10d/local_group.h"
#include "runtimes/cpython/interpreter.h"

namespace torchbpf {

// Sets `called` and `site` in the operations that have one of `LocalMember::origins`. Each entry is read once.
void AddCallSites(python::Interpreter& python, std::list<LocalGroup>& groups);

}  // namespace torchbpf
