#include "runtimes/ipc/ipc.h"

#include <fcntl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>
#include <ctime>

#include "base/text.h"
#include "runtimes/futex.h"
#include "runtimes/ipc/descriptors.h"
#include "runtimes/ipc/file_locks.h"
#include "runtimes/ipc/transfers.h"
#include "runtimes/lasting.h"
#include "runtimes/readings.h"
#include "target/other_processes.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxPathSize = 4096;

// After a stop, the kernel resumes a call that has a timeout under a number of its own. The arguments stay in place.
int64_t SyscallOf(const ThreadView& thread) {
  constexpr uint64_t kClocks = 16;
  // Where there is no such syscall, pause() polls nothing for ever.
  if (NR_PAUSE < 0 && thread.facts.syscall == SYS_ppoll && thread.argument(1) == 0 && thread.argument(2) == 0) {
    return NR_PAUSE;
  }
  if (thread.facts.syscall != SYS_restart_syscall) return thread.facts.syscall;
  if (thread.argument(0) < kClocks) return SYS_clock_nanosleep;
  return thread.argument(1) != 0 && !LooksLikePointer(thread.argument(1)) ? int64_t{NR_POLL} : SYS_nanosleep;
}

// A process ends when its main thread does.
Party EndOf(const ProcessView& process) {
  const auto main = process.threads.find(process.pid());
  return main != process.threads.end() ? main->second.AsParty() : Party{Party::Kind::kProcess, process.pid(), 0, ""};
}

std::optional<SeenWait> ChildWait(const JobView& job, const ThreadView& thread) {
  if (!IsInSyscall(thread, {SYS_wait4, SYS_waitid})) return std::nullopt;
  const bool by_id = thread.facts.syscall == SYS_waitid;
  const int wanted = by_id && thread.argument(0) != P_PID ? 0 : static_cast<int>(thread.argument(by_id ? 1 : 0));
  Resource resource{.key = absl::StrCat("child:", thread.process->pid(), ":", std::max(wanted, 0)),
                    .kind = WaitKind::kChild,
                    .what = wanted > 0 ? "a child process to end" : "any child process to end",
                    .needs_all = false,
                    .basis = "the kernel's list of children"};
  for (const ProcessView* child : job.ChildrenOf(*thread.process)) {
    const bool matches = wanted <= 0 || child->leader.local_pid == wanted || child->pid() == wanted;
    if (matches && !child->zombie()) resource.parties.push_back(EndOf(*child));
  }
  return SeenWait{.resource = std::move(resource)};
}

// The kernel's function tells. To ask about the file itself could hang as the job does.
bool AwaitsOtherEndOfFifo(const ThreadView& thread) {
  return SleepLasts(thread) &&
         IsOneOf(thread.process->target->ReadKernelFile(ProcPath(thread.tid(), "wchan"), kMaxPathSize),
                 {"wait_for_partner", "fifo_open"});
}

std::optional<SeenWait> PathWait(const ThreadView& thread) {
  const bool uninterruptible = thread.state() == ThreadState::kUninterruptible;
  const bool second = IsInSyscall(thread, {SYS_openat, SYS_openat2, SYS_newfstatat, SYS_statx, SYS_faccessat,
                                           SYS_mkdirat, SYS_unlinkat, SYS_renameat});
  if (second ||
      IsInSyscall(thread, {NR_OPEN, NR_STAT, NR_LSTAT, NR_ACCESS, NR_MKDIR, NR_UNLINK, NR_RENAME, SYS_statfs})) {
    const std::string path =
        thread.process->memory->CString(thread.argument(second ? 1 : 0), kMaxPathSize).value_or("");
    const bool opens = IsInSyscall(thread, {NR_OPEN, SYS_openat, SYS_openat2});
    SeenWait wait = StorageWait(thread, opens ? "the opening of" : "access to", path, uninterruptible,
                                second ? static_cast<int>(thread.argument(0)) : -1);
    if (opens && !uninterruptible && AwaitsOtherEndOfFifo(thread)) wait.resource.reasons.push_back({"opens_fifo"});
    return wait;
  }
  if (!uninterruptible) return std::nullopt;
  if (IsInSyscall(thread, {NR_VFORK, SYS_clone, SYS_clone3})) {
    return OutsideWait(thread, WaitKind::kVfork, "a new process to start");
  }
  return StorageWait(thread, thread.facts.syscall < 0 ? "a page of memory to be read in" : "uninterruptible I/O", "",
                     true);
}

std::optional<SeenWait> WaitOf(const Readings& readings, const ThreadView& thread) {
  const JobView& job = readings.job;
  const bool stopped = !thread.blocked() && thread.state() != ThreadState::kRunning;
  if (stopped) return std::nullopt;
  if (auto wait = FilePoll(job, thread)) return wait;
  if (!thread.blocked()) return std::nullopt;
  if (IsInSleep(thread)) return SleepWait(job, thread);
  if (IsInSyscall(thread, {NR_PAUSE, SYS_rt_sigsuspend, SYS_rt_sigtimedwait})) {
    return OutsideWait(thread, WaitKind::kSignal, "a signal");
  }
  if (IsInSyscall(thread, {SYS_accept, SYS_accept4})) return OutsideWait(thread, WaitKind::kAccept, "a connection");
  if (auto wait = ChildWait(job, thread)) return wait;
  if (auto wait = FileLockWait(job, thread)) return wait;
  if (auto wait = TransferWait(readings, thread)) return wait;
  if (auto wait = PollWait(readings, thread)) return wait;
  return PathWait(thread);
}

}  // namespace

bool IsInSyscall(const ThreadView& thread, std::initializer_list<int64_t> syscalls) {
  return std::ranges::count(syscalls, SyscallOf(thread)) > 0;
}

bool IsInSleep(const ThreadView& thread) {
  return thread.blocked() && !FutexCallOf(thread) &&
         (IsInSyscall(thread, {SYS_nanosleep, SYS_clock_nanosleep}) ||
          (IsInSyscall(thread, {NR_SELECT, SYS_pselect6}) && thread.argument(0) == 0));
}

SeenWait OutsideWait(const ThreadView& thread, WaitKind kind, std::string what, bool timed) {
  return {.resource = {.key = absl::StrCat(RowOf(kind).name, ":", thread.tid()),
                       .kind = kind,
                       .what = std::move(what),
                       .parties = {{Party::Kind::kOutside, 0, 0, ""}}},
          .timed = timed};
}

SeenWait SleepWait(const JobView& job, const ThreadView& thread) {
  SeenWait wait = OutsideWait(thread, WaitKind::kSleep, "a sleep to end", /*timed=*/true);
  const bool on_clock = IsInSyscall(thread, {SYS_clock_nanosleep});
  const Address time = thread.argument(on_clock ? 2 : IsInSyscall(thread, {SYS_nanosleep}) ? 0 : 4);
  int64_t seconds = thread.process->memory->Read<int64_t>(time).value_or(INT32_MAX);
  if (on_clock && thread.argument(1) == TIMER_ABSTIME) {
    seconds -= std::min(seconds, thread.argument(0) == CLOCK_REALTIME ? job.wall_time / kSecond : job.now / kSecond);
  }
  const thread_history& history = thread.facts.history;
  const uint64_t rounds_needed = history.poll.check == FILE_CHECK_NONE ? 1 : 2;
  wait.polls = wait.short_sleep = seconds <= kLongestPollSeconds;
  wait.undecided = wait.short_sleep && history.sleeps < rounds_needed;
  return wait;
}

SeenWait StorageWait(const ThreadView& thread, absl::string_view action, const std::string& path, bool must_end,
                     int folder) {
  std::string mount;
  const std::string where =
      path.empty()
          ? ""
          : " " + DescribePath(thread, AbsolutePath(*thread.process->target, thread.tid(), path, folder), mount);
  SeenWait wait = OutsideWait(thread, WaitKind::kIo, absl::StrCat(action, where));
  wait.must_end = must_end;
  wait.resource.advice = mount.empty() ? Advice{"stuck_in_kernel", {absl::StrCat(thread.tid())}}
                                       : Advice{must_end ? "check_storage" : "check_file", {mount}};
  return wait;
}

Runtime IpcRuntime() { return {.waits = {{Layer::kKernel, WaitOf}}}; }

}  // namespace torchbpf
