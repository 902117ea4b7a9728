#include "runtimes/futex.h"

#include <linux/futex.h>
#include <sys/syscall.h>

#include <algorithm>

#include "absl/strings/strip.h"
#include "base/text.h"
#include "runtimes/owners.h"

namespace torchbpf {
namespace {

constexpr int kLockPi2 = 13;
constexpr uint32_t kWakesOfAHabit = 3;

// A statically linked C library cannot be told from the program by its file.
bool IsLibcFrame(const NativeFrame& frame) {
  return frame.in_libc() || StartsWithAny(frame.function(), {"pthread_", "__pthread_", "___pthread_", "__futex_",
                                                             "__lll_", "sem_", "__new_sem_", "do_futex_wait"});
}

}  // namespace

std::optional<FutexCall> FutexCallOf(const ThreadView& thread, bool or_queued) {
  const bool in_call =
      thread.state() == ThreadState::kSleeping || (or_queued && thread.state() == ThreadState::kRunning);
  if (!in_call || !thread.process->readable()) return std::nullopt;
  const FutexCall call{thread.argument(0), static_cast<int>(thread.argument(1) & FUTEX_CMD_MASK),
                       static_cast<uint32_t>(thread.argument(2)), thread.argument(3) != 0};
  const bool plain_wait = call.command == FUTEX_WAIT || call.command == FUTEX_WAIT_BITSET;
  // A timed wait that was stopped and continued goes on as restart_syscall, with its arguments still in place.
  if (thread.facts.syscall == SYS_restart_syscall) {
    const bool is_futex =
        plain_wait && call.timed && thread.process->memory->Read<uint32_t>(call.address) == call.expected;
    return is_futex ? std::optional(call) : std::nullopt;
  }
  if (thread.facts.syscall != SYS_futex) return std::nullopt;
  return plain_wait || call.command == FUTEX_LOCK_PI || call.command == kLockPi2 ? std::optional(call) : std::nullopt;
}

SeenWait FutexWait(const JobView& job, const ThreadView& thread, Resource resource) {
  SeenWait wait{.resource = std::move(resource), .timed = thread.argument(3) != 0, .needs_tracing = true};
  if (const Nanos since = job.tracing.wakeups_since; since != 0) {
    wait.until_changed = Fingerprint(thread.facts.futex.satisfied, since);
  }
  return wait;
}

SeenWait LockWait(const JobView& job, const ThreadView& thread, Resource resource) {
  SeenWait wait = FutexWait(job, thread, std::move(resource));
  wait.must_end = true;
  wait.handover_token = 0;
  return wait;
}

bool IsShared(const ProcessView& process, Address address) {
  const Mapping* mapping = process.space->MappingAt(address);
  return mapping != nullptr && mapping->shared;
}

std::string KeyOf(const ProcessView& process, Address address) {
  if (!IsShared(process, address)) return absl::StrCat(process.pid(), ":", Hex(address));
  const Mapping& mapping = *process.space->MappingAt(address);
  return absl::StrCat("shared:", mapping.device, ":", mapping.inode, ":", mapping.offset + address - mapping.start);
}

void AddUsualWakers(const JobView& job, const ThreadView& thread, Resource& resource) {
  const futex_history& history = thread.facts.futex;
  if (history.other_wakes > 0 || IsShared(*thread.process, thread.argument(0))) return;
  std::vector<Party> alive;
  std::vector<Party> gone;
  uint32_t wakes = 0;
  for (int i = 0; i < MAX_WAKERS && history.waker_tid[i] != 0; ++i) {
    const int tid = static_cast<int>(history.waker_tid[i]);
    wakes += history.waker_count[i];
    if (const auto waker = thread.process->threads.find(tid); waker != thread.process->threads.end()) {
      if (tid != thread.tid()) alive.push_back(waker->second.AsParty());
    } else {
      gone.push_back(ExitedThread(job, thread.process->pid(), tid));
    }
  }
  if (alive.empty() && gone.empty()) return;
  resource.needs_all = false;
  resource.evidence = !alive.empty() && wakes >= kWakesOfAHabit ? Evidence::kWeak : Evidence::kGuess;
  resource.basis = "who has woken it before";
  resource.parties = alive.empty() ? std::move(gone) : std::move(alive);
}

const NativeFrame* LibcCallerOf(const ThreadView& thread) {
  const auto caller = std::ranges::find_if_not(thread.native.frames, IsLibcFrame);
  return caller != thread.native.frames.end() ? &*caller : nullptr;
}

absl::string_view LibcCallOf(const ThreadView& thread) {
  const NativeFrame* caller = LibcCallerOf(thread);
  if (caller == nullptr || caller == thread.native.frames.data()) return "";
  absl::string_view name = std::prev(caller)->function();
  while (absl::ConsumePrefix(&name, "_") || absl::ConsumePrefix(&name, "GI_")) {
  }
  return name;
}

// sem_wait ends in a tail call, so a stripped library leaves only the form of the futex call to go by.
bool IsSemaphoreWait(const ThreadView& thread, const FutexCall& call) {
  return call.command == FUTEX_WAIT_BITSET && call.expected == 0 && !thread.native.frames.empty() &&
         IsLibcFrame(thread.native.frames[0]) && !StartsWithAny(LibcCallOf(thread), {"pthread_", "syscall"});
}

}  // namespace torchbpf
