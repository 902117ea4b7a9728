#include "capture/sampled_waits.h"

#include <sys/syscall.h>

#include <algorithm>
#include <span>

#include "base/gpu_libraries.h"
#include "base/interpreter.h"
#include "base/paths.h"
#include "base/text.h"
#include "rules/user_code.h"
#include "runtimes/cuda/host_calls.h"
#include "torchbpf/arch.h"

namespace torchbpf {
namespace {

using Frames = std::span<const Frame>;

std::optional<TimeUse> UseOfGpuCall(Frames native, bool sleeps, const Rules& rules) {
  std::vector<NamedFrame> named;
  for (const Frame& frame : native) {
    named.push_back({Basename(frame.module), absl::string_view(frame.function).substr(0, frame.function.find('('))});
  }
  const std::optional<CallOnStack> call = FindGpuCall(named, rules);
  if (!call || call->kind == GpuCallKind::kStarting) return std::nullopt;
  if (call->kind == GpuCallKind::kEntering && !sleeps) return TimeUse::kGpuLaunch;
  if (call->kind != GpuCallKind::kWaiting) return TimeUse::kCollective;
  return ContainsAny(call->name, {"Launch", "EventRecord", "StreamWaitEvent", "Memset"}) ? TimeUse::kGpuLaunch
                                                                                         : TimeUse::kGpu;
}

// MPI spins while it waits. c10d and Gloo sleep, and what they run is work.
std::optional<TimeUse> UseOfRankCall(Frames native, bool sleeps) {
  std::optional<TimeUse> use;
  for (const Frame& frame : native) {
    const bool mpi = StartsWithAny(frame.function, {"MPI_", "PMPI_"});
    if (!mpi && !(sleeps && StartsWithAny(frame.function, {"c10d::", "gloo::"}))) continue;
    if (ContainsAny(frame.function, {"::SendWork", "::RecvWork", "MPI_Send", "MPI_Recv", "MPI_Mprobe", "MPI_Wait"})) {
      return TimeUse::kTransfer;
    }
    use = TimeUse::kCollective;
  }
  return use;
}

bool TakesMutex(Frames stack) {
  return std::any_of(stack.begin(), std::ranges::find_if_not(stack, IsLibcPath, &Frame::module),
                     [](const Frame& frame) {
                       return ContainsAny(frame.function, {"pthread_mutex_", "pthread_rwlock_"});
                     });
}

// Python builds its conditions, events and joins on locks, which are then no one's to release.
bool TakesPythonLock(Frames stack) {
  const auto caller = std::ranges::find_if_not(stack, IsLibcPath, &Frame::module);
  const auto python = std::ranges::find_if(stack, &Frame::python);
  return python != stack.end() && IsInterpreter(Basename(caller->module)) &&
         (!IsStandardLibrary(python->file) || IsOneOf(python->function, {"acquire", "__enter__"}));
}

struct Sleep {
  TimeUse use;
  std::string awaited;
  bool must_end = false;
};

Sleep SleepInSyscall(Frames stack, const SampleFacts& facts) {
  using enum TimeUse;
  const auto is = [&](std::initializer_list<int64_t> numbers) {
    return std::ranges::count(numbers, *facts.sleeps_in) > 0;
  };
  if (*facts.sleeps_in < 0) return {kIo, "page fault"};
  // Python before 3.11 sleeps in a select of no descriptors.
  if (is({SYS_nanosleep, SYS_clock_nanosleep}) || (is({NR_SELECT, SYS_pselect6}) && facts.first_argument == 0)) {
    return {kSleep, LabelOf(WaitKind::kSleep)};
  }
  if (is({SYS_futex}) && TakesMutex(stack)) return {kLock, LabelOf(WaitKind::kMutex), true};
  if (is({SYS_futex})) return {TakesPythonLock(stack) ? kLock : kOtherWait, LabelOf(WaitKind::kFutex)};
  if (is({SYS_read, SYS_readv, SYS_pread64, SYS_recvfrom, SYS_recvmsg})) return {kIo, "read"};
  if (is({SYS_write, SYS_writev, SYS_pwrite64, SYS_sendto, SYS_sendmsg, SYS_fsync, SYS_fdatasync})) {
    return {kIo, "write"};
  }
  if (is({NR_POLL, SYS_ppoll, NR_SELECT, SYS_pselect6})) return {kIo, LabelOf(WaitKind::kPoll)};
  if (is({NR_EPOLL_WAIT, SYS_epoll_pwait})) return {kOtherWait, LabelOf(WaitKind::kPoll)};
  if (is({SYS_wait4, SYS_waitid})) return {kOtherWait, LabelOf(WaitKind::kChild)};
  return {is({SYS_flock, SYS_fcntl}) ? kLock : is({SYS_accept, SYS_accept4}) ? kOtherWait : kIo, "kernel"};
}

// The collective that a frame issues or waits for. Empty if it does not tell.
std::string OperationAt(const Frame& frame) {
  if (HasRole{FrameRole::kCallsCollective}(frame)) return frame.function;
  return HasRole{FrameRole::kReducesGradients}(frame) ? RowOf(CollectiveKind::kAllReduce).name : "";
}

std::string AwaitedAt(const Frame& frame) {
  if (HasRole{FrameRole::kAwaitsBatch}(frame)) return LabelOf(WaitKind::kLoaderBatch);
  return IsGpuDriver(Basename(frame.module)) ? LabelOf(WaitKind::kGpu) : OperationAt(frame);
}

// By the innermost frame that tells, short of the user's code.
std::string InLibraries(Frames stack, std::string (*tell)(const Frame&)) {
  std::string told;
  for (auto frame = stack.begin(); frame != stack.end() && !frame->user && told.empty(); ++frame) told = tell(*frame);
  return told;
}

// The flag is the whole interpreter's, and a thread that runs without the GIL does not collect.
bool Collects(Frames native, const SampleFacts& facts) {
  return facts.collecting &&
         std::ranges::any_of(
             native,
             [](const Frame& frame) { return IsInterpreter(Basename(frame.module)) || IsLibcPath(frame.module); }) &&
         std::ranges::none_of(native,
                              [](const Frame& frame) { return absl::StartsWith(frame.function, "at::native::"); });
}

// A pool's threads spin before they sleep, and some yield meanwhile.
bool WaitsInThreadPool(Frames native, const SampleFacts& facts) {
  const auto caller = std::ranges::find_if_not(native, IsLibcPath, &Frame::module);
  return facts.runs_in == SYS_sched_yield || (caller != native.end() && HasRole{FrameRole::kThreadPool}(*caller));
}

bool HandlesFile(const SampleFacts& facts) {
  return std::ranges::count(
             std::initializer_list<int64_t>{SYS_openat, SYS_close, SYS_fsync, SYS_fdatasync, SYS_ftruncate,
                                            SYS_renameat, SYS_renameat2, SYS_unlinkat, NR_RENAME, NR_UNLINK},
             facts.sleeps_in ? facts.sleeps_in : facts.runs_in) > 0;
}

}  // namespace

Site SiteAt(const Stack& stack, const SampleFacts& facts, const Rules& rules) {
  const Frames native(stack->begin(), std::ranges::find_if(*stack, &Frame::python));
  const bool sleeps = facts.sleeps_in.has_value();
  Sleep own = sleeps ? SleepInSyscall(*stack, facts)
                     : Sleep{Collects(native, facts) ? TimeUse::kGc : TimeUse::kCompute, "", true};
  if (std::string awaited = sleeps ? InLibraries(*stack, AwaitedAt) : ""; !awaited.empty()) {
    own = {own.use, std::move(awaited), true};
  }
  if (WaitsInThreadPool(native, facts)) own.use = TimeUse::kThreadPool;
  own.use = UseOfGpuCall(native, sleeps, rules).value_or(UseOfRankCall(native, sleeps).value_or(own.use));
  if (facts.awaits_gil) own = {TimeUse::kGil, LabelOf(WaitKind::kGil), true};
  return {stack,
          own.awaited,
          own.must_end,
          own.use,
          sleeps,
          GetsInput(*stack),
          InLibraries(*stack, OperationAt),
          facts.writes_file,
          HandlesFile(facts)};
}

bool GetsInput(const std::vector<Frame>& stack) {
  return std::any_of(stack.begin(), std::ranges::find_if(stack, StartsProcess), HasRole{FrameRole::kGetsInput});
}

}  // namespace torchbpf
