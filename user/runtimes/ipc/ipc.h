// Waits in the kernel other than on a futex: children, pipes, sockets, file locks, I/O and sleeps.
#pragma once

#include "runtimes/runtime.h"

namespace torchbpf {

inline constexpr int64_t kLongestPollSeconds = 5;

Runtime IpcRuntime();

// Whether the thread is in one of these syscalls, also after a stop and a restart.
bool IsInSyscall(const ThreadView& thread, std::initializer_list<int64_t> syscalls);
bool IsInSleep(const ThreadView& thread);

// A wait that the world outside the job ends.
SeenWait OutsideWait(const ThreadView& thread, WaitKind kind, std::string what, bool timed = false);
SeenWait SleepWait(const JobView& job, const ThreadView& thread);
SeenWait StorageWait(const ThreadView& thread, absl::string_view action, const std::string& path, bool must_end,
                     int folder = -1);

}  // namespace torchbpf
