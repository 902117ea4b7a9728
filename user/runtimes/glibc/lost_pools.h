// A fork copies a library's thread pool, but not its threads. The parent still has them, whatever the library is.
#pragma once

#include "runtimes/runtime.h"

namespace torchbpf {

// For a wait without a timeout on a futex that only the waiter's own process can wake. If the library that it waits in
// had threads before a fork, and has none in this process, it makes those the parties of `resource`.
void AddPoolLostInFork(const JobView& job, const ThreadView& waiter, Resource& resource);

}  // namespace torchbpf
