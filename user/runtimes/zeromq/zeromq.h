// Waits on ZeroMQ sockets, of threads and of asyncio tasks, followed to the processes at the other ends.
#pragma once

#include "runtimes/runtime.h"

namespace torchbpf {

Runtime ZeroMqRuntime();

}  // namespace torchbpf
