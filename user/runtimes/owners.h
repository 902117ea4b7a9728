// From the id that a lock records to the party that it stands for, which may have exited or been lost in a fork.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "runtimes/scene.h"

namespace torchbpf {

// `local_tid` is as the waiter's PID namespace sees it. `lock` is the lock's address in the waiter's process.
std::optional<Party> OwnerByTid(Scene& scene, const ThreadView& waiter, uint32_t local_tid, Address lock);

// Nothing if `pthread` never was a thread of this process.
std::optional<Party> OwnerByPthread(Scene& scene, const ProcessView& process, Address pthread);

// The thread that had this pthread id in the process that `process` was forked from.
std::optional<Party> ThreadBeforeFork(Scene& scene, const ProcessView& process, Address pthread);

// What a join waits for.
Resource EndOf(const ThreadView& thread, std::string basis);

Party ExitedThread(const Scene& scene, int pid, int tid);
Party LeftByFork(int parent_pid, int tid);

// The children of `parent` that are zombies or that we saw end, with their wait statuses.
std::map<int, int> DeadChildren(const Scene& scene, int parent);

// A process that is not watched, with its name if it can be read.
Party Stranger(int pid);

// "exited with status 1", "was killed by SIGKILL".
std::string DescribeExit(int wait_status);

}  // namespace torchbpf
