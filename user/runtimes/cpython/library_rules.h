// The waits, provisions and tasks of the rule files, on a thread's frames.
#pragma once

#include <optional>

#include "runtimes/cpython/providers.h"

namespace torchbpf::python {

// What the standard library's calls at the top of the stack wait for. The outermost tells what the program has asked
// for, as a Queue is built on a Condition. `shared` picks the objects of which other processes have copies.
std::optional<Signal> SignalOnStack(Interpreter& python, const PyThread& thread, bool shared);

// Changes when the call has returned: its callers have moved on, or their variables or the object's have changed. The
// call's own variables may only count its rounds.
uint64_t FingerprintOfCall(Interpreter& python, const PyThread& thread, const PyFrame& call, Address object);

// For a thread that runs: what a rule says that its innermost function leads to. Otherwise empty.
Advice ResultByRule(Interpreter& python, const PyThread& thread);

// For the rules that have no kind of wait of their own, as all of the user's are.
Runtime LibraryRulesRuntime();

}  // namespace torchbpf::python
