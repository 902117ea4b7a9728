// Which thread or task of a Python server has a client's connection.
#pragma once

#include <vector>

#include "runtimes/runtime.h"

namespace torchbpf {

// Those whose frames hold the socket, and that are at work on something else than waiting for input or for a signal.
// One that does wait for those may be serving a subscriber, whose wait is meant to last.
const std::vector<Party>& BusyHandlersOf(const Readings& readings, const file_record& socket);

// The threads that are blocked in a read of the socket.
std::vector<Party> ReadersOf(const JobView& job, const file_record& socket);

}  // namespace torchbpf
