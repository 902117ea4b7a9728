#include "capture/time_use.h"

#include <sys/syscall.h>

#include <algorithm>
#include <span>

#include "base/paths.h"
#include "base/text.h"
#include "rules/user_code.h"
#include "runtimes/cuda/host_calls.h"
#include "torchbpf/arch.h"

namespace torchbpf {
namespace {

using Frames = std::span<const Frame>;

std::optional<TimeUse> UseOfGpuCall(Frames native, bool sleeps) {
  std::vector<NamedFrame> named;
  for (const Frame& frame : native) {
    named.push_back({Basename(frame.module), absl::string_view(frame.function).substr(0, frame.function.find('('))});
  }
  const std::optional<CallOnStack> call = FindGpuCall(named);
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

// Python builds its conditions, events and joins on locks, which are then no one's to release.
bool TakesLock(Frames native, const Frame* python) {
  const auto caller = std::ranges::find_if_not(native, IsLibcPath, &Frame::module);
  if (std::any_of(native.begin(), caller, [](const Frame& frame) {
        return ContainsAny(frame.function, {"pthread_mutex_", "pthread_rwlock_"});
      })) {
    return true;
  }
  return caller != native.end() && IsInterpreter(Basename(caller->module)) && python != nullptr &&
         (!IsStandardLibrary(python->file) || IsOneOf(python->function, {"acquire", "__enter__"}));
}

TimeUse UseOfSyscall(const SampleFacts& facts, bool takes_lock) {
  const auto is = [&](std::initializer_list<int64_t> numbers) {
    return std::ranges::count(numbers, *facts.sleeps_in) > 0;
  };
  // Python before 3.11 sleeps in a select of no descriptors.
  if (is({SYS_nanosleep, SYS_clock_nanosleep}) || (is({NR_SELECT, SYS_pselect6}) && facts.first_argument == 0)) {
    return TimeUse::kSleep;
  }
  if (is({SYS_flock, SYS_fcntl}) || (is({SYS_futex}) && takes_lock)) return TimeUse::kLock;
  return is({SYS_futex, SYS_wait4, SYS_waitid, SYS_accept, SYS_accept4, NR_EPOLL_WAIT, SYS_epoll_pwait})
             ? TimeUse::kOtherWait
             : TimeUse::kIo;
}

}  // namespace

TimeUse TimeUseOf(const std::vector<Frame>& stack, const SampleFacts& facts) {
  if (facts.awaits_gil) return TimeUse::kGil;
  const auto python = std::ranges::find_if(stack, &Frame::python);
  const Frames native(stack.begin(), python);
  const bool sleeps = facts.sleeps_in.has_value();
  if (const std::optional<TimeUse> use = UseOfGpuCall(native, sleeps)) return *use;
  if (const std::optional<TimeUse> use = UseOfRankCall(native, sleeps)) return *use;
  if (sleeps) return UseOfSyscall(facts, TakesLock(native, python != stack.end() ? &*python : nullptr));
  // The flag is the whole interpreter's, and a thread that runs without the GIL does not collect.
  const bool in_interpreter =
      std::ranges::any_of(native, [](const Frame& frame) { return IsInterpreter(Basename(frame.module)); }) &&
      std::ranges::none_of(native, [](const Frame& frame) { return absl::StartsWith(frame.function, "at::native::"); });
  return facts.collecting && in_interpreter ? TimeUse::kGc : TimeUse::kCompute;
}

bool GetsInput(const std::vector<Frame>& stack) {
  return std::any_of(stack.begin(), std::ranges::find_if(stack, StartsProcess), HasRole{FrameRole::kGetsInput});
}

}  // namespace torchbpf
