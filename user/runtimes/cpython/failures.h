// Exceptions that a thread catches, and loops that keep catching one without ever sleeping.
#pragma once

#include <optional>
#include <string>

#include "runtimes/cpython/interpreter.h"
#include "runtimes/runtime.h"

namespace torchbpf::python {

struct CaughtError {
  Address error = 0;
  Address frame = 0;  // The one that caught it.
  int offset = 0;     // Of the instruction that failed there.
  bool kept = false;  // It is in a variable, and no longer being handled.
};

// Empty for anything but an exception that means a failure.
CaughtError WhereCaught(Interpreter& python, Address error);

struct Failure {
  std::string error;     // The exception's class. Empty unless it was caught several times in one call.
  bool retries = false;  // Only a failure goes round that loop, so none of its tries has succeeded.
};

// Call it for each inspection. A thread that runs in such a loop is sampled many times, as a handler is soon over.
void WatchForFailures(Interpreter& python, const ThreadView& view);
Failure RepeatedFailure(Interpreter& python, const PyThread& thread);

// For a thread whose Failure retries.
std::optional<SeenTask> RetryTask(Interpreter& python, const PyThread& thread);

}  // namespace torchbpf::python
