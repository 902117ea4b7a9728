// Exceptions: those that have ended a process or a thread, and those that are being handled.
#pragma once

#include <string>
#include <vector>

#include "runtimes/cpython/interpreter.h"

namespace torchbpf::python {

// "ValueError: loss is nan". Empty if `error` is no exception.
std::string DescribeException(Interpreter& python, Address error);

// The one whose `except` block the thread is in, or 0.
Address ExceptionBeingHandled(Interpreter& python, const PyThread& thread);

// For a process that is shutting down after an exception. Otherwise empty.
std::string FatalException(Interpreter& python);

struct ThreadCrash {
  std::string thread;  // Its name.
  std::string error;
};

// Python prints a thread's exception and then frees it, so it can be read only where standard error is a file. Other
// processes may write there too. Oldest first.
std::vector<ThreadCrash> CrashesInLog(Interpreter& python);

// Whether a process that ends like this has usually said why, as it does of an uncaught exception in Python or C++.
bool LeavesAnError(const Ending& ending);

// The last such exception in the end of its standard error. Other processes may write there too.
std::string LastErrorInLog(absl::string_view log, const Exit& exit);

}  // namespace torchbpf::python
