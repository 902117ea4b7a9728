// What all waits on a futex have in common, whichever runtime they belong to.
#pragma once

#include <optional>
#include <string>

#include "runtimes/runtime.h"

namespace torchbpf {

struct FutexCall {
  Address address = 0;
  int command = 0;  // FUTEX_WAIT and the like, without flags.
  uint32_t expected = 0;
  bool timed = false;
};

// Nothing unless the thread is blocked on a futex. With `or_queued`, it may also have woken, and be queued for a CPU.
std::optional<FutexCall> FutexCallOf(const ThreadView& thread, bool or_queued = false);

// A wait for `resource` that lasts through timeouts and signals, where the probes can tell those from success.
SeenWait FutexWait(const JobView& job, const ThreadView& thread, Resource resource);

// The same for a lock: a wait that has to end, for something that can change hands.
SeenWait LockWait(const JobView& job, const ThreadView& thread, Resource resource);

// Names an address. Memory that processes share has one name, wherever each has mapped it.
std::string KeyOf(const ProcessView& process, Address address);
bool IsShared(const ProcessView& process, Address address);

// Makes the threads that have woken this thread's futex the parties of `resource`, if the probes have seen any.
void AddUsualWakers(const JobView& job, const ThreadView& thread, Resource& resource);

// The outermost C library function of the call that the thread is in, without its internal prefixes. A stripped
// library has no name for some.
absl::string_view LibcCallOf(const ThreadView& thread);

// The frame that made that call.
const NativeFrame* LibcCallerOf(const ThreadView& thread);

bool IsSemaphoreWait(const ThreadView& thread, const FutexCall& call);

}  // namespace torchbpf
