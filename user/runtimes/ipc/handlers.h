// Which thread or task of a Python process has the other end of a connection or a pipe.
#pragma once

#include <vector>

#include "runtimes/cpython/interpreter.h"
#include "runtimes/runtime.h"

namespace torchbpf {

// Those whose frames hold the socket, and that are at work on something else than waiting for input or for a signal.
// One that does wait for those may be serving a subscriber, whose wait is meant to last.
const std::vector<Party>& BusyHandlersOf(const Readings& readings, const file_record& socket);

// The threads that have a file object of this descriptor in a variable.
const std::vector<Party>& HoldersOfFile(python::Interpreter& python, uint32_t descriptor);

// The threads that are blocked in a read of the socket.
std::vector<Party> ReadersOf(const JobView& job, const file_record& socket);

}  // namespace torchbpf
