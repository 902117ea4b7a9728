#include "runtimes/glibc/initializers.h"

#include <linux/futex.h>

#include <algorithm>
#include <span>

#include "base/text.h"
#include "runtimes/owners.h"

namespace torchbpf {
namespace {

constexpr uint32_t kOnceStateMask = 3;
constexpr uint32_t kOnceInProgress = 1;
constexpr uint32_t kGuardPendingWithWaiters = 0x10100;

// The frames in which a thread could be running the initialiser: all of them, unless it waits for the same one, in
// which case only a recursive call counts.
std::span<const NativeFrame> FramesOutsideWait(const ThreadView& thread, Address control, size_t frames_of_wait) {
  const std::span<const NativeFrame> frames = thread.native.frames;
  const std::optional<FutexCall> call = FutexCallOf(thread);
  const NativeFrame* caller = LibcCallerOf(thread);
  if (caller == nullptr) return {};
  const size_t skipped = caller - frames.data() + (call && call->address == control ? frames_of_wait : 0);
  return frames.subspan(std::min(skipped, frames.size()));
}

template <typename Predicate>
std::vector<Party> ThreadsWithFrame(const ProcessView& process, Address control, size_t frames_of_wait,
                                    Predicate matches) {
  std::vector<Party> parties;
  for (const auto& [tid, thread] : process.threads) {
    if (std::ranges::any_of(FramesOutsideWait(thread, control, frames_of_wait), matches)) {
      parties.push_back(thread.AsParty());
    }
  }
  return parties;
}

// The initialising thread is inside pthread_once too, further out, where its cleanup handler keeps the control's
// address.
Resource Once(const ThreadView& thread, Address control) {
  const ProcessView& process = *thread.process;
  const auto runs_it = [&](const NativeFrame& frame) {
    return frame.in_libc() && std::ranges::count(frame.Values(*process.memory), control) > 0;
  };
  return {.kind = WaitKind::kOnce,
          .what = "a call_once or pthread_once initialiser",
          .parties = ThreadsWithFrame(process, control, 0, runs_it),
          .evidence = Evidence::kStrong,
          .basis = "the stack that is inside the initialiser"};
}

// The initialising thread is in a call from the same line as the waiter's, or, without debug info, from the same
// function.
Resource Guard(const ThreadView& thread, const NativeFrame& site, Address guard) {
  const auto line_of = [&](const NativeFrame& frame) { return frame.binary->PlacesAt(frame.address, thread.tid()); };
  const SourcePlace place = line_of(site).front();
  const auto on_same_line = [&](const NativeFrame& frame) {
    return frame.binary == site.binary && std::ranges::any_of(line_of(frame), [&](const SourcePlace& other) {
             return other.line == place.line && other.file == place.file;
           });
  };
  const auto in_same_function = [&](const NativeFrame& frame) {
    return frame.binary == site.binary && std::ranges::any_of(line_of(frame), [&](const SourcePlace& other) {
             return other.function == place.function;
           });
  };
  constexpr size_t kFramesOfWait = 2;  // __cxa_guard_acquire and its caller.
  Resource resource{
      .kind = WaitKind::kStaticGuard,
      .what = absl::StrCat("the initialiser of a static", place.function.empty() ? "" : " in ", place.function),
      .evidence = Evidence::kWeak,
      .basis = "the stack that is inside the same function"};
  if (place.line > 0) resource.parties = ThreadsWithFrame(*thread.process, guard, kFramesOfWait, on_same_line);
  if (resource.parties.empty() && !place.function.empty()) {
    resource.parties = ThreadsWithFrame(*thread.process, guard, kFramesOfWait, in_same_function);
  }
  // A guard, unlike a once control, stays pending across a fork.
  const ProcessView& process = *thread.process;
  if (resource.parties.empty() && process.forked() && process.threads.size() == 1) {
    resource.parties = {LeftByFork(process.parent_pid(), 0)};
    resource.basis = "no other thread in this forked process";
  }
  return resource;
}

}  // namespace

std::optional<Resource> InitializerAwaited(const ThreadView& thread, const FutexCall& call, bool may_be_once) {
  if (call.command != FUTEX_WAIT) return std::nullopt;
  const std::vector<NativeFrame>& frames = thread.native.frames;
  Resource resource;
  if (LibcCallOf(thread) == "syscall" && call.expected == kGuardPendingWithWaiters && frames.size() > 2 &&
      frames[2].binary) {
    resource = Guard(thread, frames[2], call.address);
  } else if (may_be_once && (call.expected & kOnceStateMask) == kOnceInProgress &&
             !StartsWithAny(LibcCallOf(thread), {"pthread_barrier", "pthread_cond", "pthread_mutex"})) {
    resource = Once(thread, call.address);
  } else {
    return std::nullopt;
  }
  resource.key = KeyOf(*thread.process, call.address);
  resource.needs_all = false;
  if (resource.parties.size() > 1) resource.evidence = Evidence::kWeak;
  return resource;
}

}  // namespace torchbpf
