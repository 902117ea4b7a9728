// From the id that a lock records to the party that it stands for, which may have exited or been lost in a fork.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "base/endings.h"
#include "target/job_view.h"

namespace torchbpf {

// `local_tid` is as the waiter's PID namespace sees it. `lock` is the lock's address in the waiter's process.
std::optional<Party> OwnerByTid(const JobView& job, const ThreadView& waiter, uint32_t local_tid, Address lock);

// Nothing if `pthread` never was a thread of this process.
std::optional<Party> OwnerByPthread(const JobView& job, const ProcessView& process, Address pthread);

// The thread that had this pthread id in the process that `process` was forked from.
std::optional<Party> ThreadBeforeFork(const JobView& job, const ProcessView& process, Address pthread);

// What a join waits for.
Resource EndOf(const ThreadView& thread, std::string basis);

Party ExitedThread(const JobView& job, int pid, int tid);
Party LeftByFork(int parent_pid, int tid);

// The children of `parent` that are zombies or that we saw end, with their wait statuses.
std::map<int, int> DeadChildren(const JobView& job, int parent);

// A process that is not watched, with its name if it can be read.
Party UnwatchedProcess(Target& target, int pid);

}  // namespace torchbpf
