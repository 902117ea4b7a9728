#include "host/proc_threads.h"

#include <linux/futex.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <algorithm>
#include <ctime>
#include <span>

#include "base/files.h"
#include "base/text.h"
#include "base/time.h"
#include "host/process_memory.h"
#include "host/task_text.h"
#include "target/proc_text.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxHostProcesses = 1 << 20;
constexpr size_t kMaxJobThreads = 1 << 17;
// One that wakes every few milliseconds, as for the GIL, is soon asleep again.
constexpr int kTriesToFindAsleep = 3;

// Both in glibc's thread descriptor.
constexpr Address kTidBeforeRobustList = 16;
constexpr Address kThreadDescriptorSize = 0x700;

// The kernel shows no thread pointer. But glibc registers a list of robust mutexes that lies in the same structure.
void FindDescriptor(ThreadFacts& thread) {
  Address list = 0;
  size_t size = 0;
  if (syscall(SYS_get_robust_list, thread.tid, &list, &size) != 0 ||
      ProcessMemory(thread.tid).Read<int32_t>(list - kTidBeforeRobustList) != thread.local_tid) {
    return;
  }
  thread.tls_base = list - PTHREAD_ROBUST_LIST;
  thread.exit_futex = list - kTidBeforeRobustList;
}

// From glibc 2.43, a join waits on another field of the descriptor than the id. No other wait there is a shared one.
void FindExitFutexes(std::span<ThreadFacts> threads) {
  static constexpr std::array kArguments = {SYSCALL_ARGUMENT_REGISTERS};
  std::set<Address> awaited;
  for (const ThreadFacts& thread : threads) {
    if (thread.syscall == SYS_futex && (thread.registers.value[kArguments[1]] & FUTEX_PRIVATE_FLAG) == 0) {
      awaited.insert(thread.registers.value[kArguments[0]]);
    }
  }
  for (ThreadFacts& thread : threads) {
    const auto next = thread.tls_base ? awaited.lower_bound(*thread.tls_base) : awaited.end();
    if (next != awaited.end() && *next - *thread.tls_base < kThreadDescriptorSize) thread.exit_futex = *next;
  }
}

ThreadState StateOfLetter(char letter, absl::string_view sleeps_in) {
  // A frozen cgroup shows only in where its threads sleep.
  if (letter == 'T' || ContainsAny(sleeps_in, {"freezer_trap", "refrigerator"}) || sleeps_in == "get_signal") {
    return ThreadState::kStopped;
  }
  if (letter == 't') return ThreadState::kTraced;
  if (letter == 'D' || letter == 'I') return ThreadState::kUninterruptible;
  return letter == 'R' ? ThreadState::kRunning : ThreadState::kSleeping;
}

int64_t LastNumberOn(absl::string_view text, absl::string_view label, int64_t otherwise = 0) {
  const std::vector<int64_t> numbers = NumbersOnLine(text, label);
  return numbers.empty() ? otherwise : numbers.back();
}

}  // namespace

void ProcThreads::Watch(int pid) {
  if (const std::optional<TaskStat> stat = ParseStat(ReadTaskFile(pid, pid, "stat"))) watched_[pid] = stat->since_boot;
  strangers_.clear();
}

void ProcThreads::FindDescendants() {
  std::map<int, Nanos> watched;
  std::set<int> strangers;
  std::multimap<int, std::pair<int, Nanos>> newcomers;  // By parent.
  std::vector<int> parents;
  for (const int pid : NumberedEntries("/proc", kMaxHostProcesses)) {
    strangers.insert(pid);
    if (strangers_.contains(pid) || pid == getpid()) continue;
    const std::optional<TaskStat> stat = ParseStat(ReadTaskFile(pid, pid, "stat"));
    if (!stat) continue;
    if (const auto known = watched_.find(pid); known != watched_.end() && known->second == stat->since_boot) {
      watched.insert(*known);
      parents.push_back(pid);
    } else {
      newcomers.emplace(stat->parent_pid, std::pair(pid, stat->since_boot));
    }
  }
  for (size_t i = 0; i < parents.size(); ++i) {
    strangers.erase(parents[i]);
    for (auto [child, end] = newcomers.equal_range(parents[i]); child != end; ++child) {
      if (watched.insert(child->second).second) parents.push_back(child->second.first);
    }
  }
  watched_ = std::move(watched);
  strangers_ = std::move(strangers);
}

std::optional<ThreadFacts> ProcThreads::ReadThread(int pid, int tid) const {
  // The switch count comes first: whatever the thread does while we read the rest shows at the next inspection.
  const std::string status = ReadTaskFile(pid, tid, "status");
  const std::optional<TaskStat> stat = ParseStat(ReadTaskFile(pid, tid, "stat"));
  if (status.empty() || !stat) return std::nullopt;
  ThreadFacts thread{.pid = pid,
                     .tid = tid,
                     .parent_pid = stat->parent_pid,
                     .local_pid = static_cast<int>(LastNumberOn(status, "NStgid:", pid)),
                     .local_tid = static_cast<int>(LastNumberOn(status, "NSpid:", tid)),
                     .name = stat->name,
                     .ended = stat->exiting || stat->state == 'Z' || stat->state == 'X',
                     .exit_code = stat->exit_code,
                     .forked = stat->forked,
                     .start_ns = stat->since_boot - suspended_.value_or(0),
                     .process_start_ns = watched_.at(pid) - suspended_.value_or(0),
                     .exec_count = stat->image,
                     .code_pages = Fingerprint(LastNumberOn(status, "VmExe:"), LastNumberOn(status, "VmLib:")),
                     .sleeps = static_cast<uint64_t>(LastNumberOn(status, "voluntary_ctxt_switches:"))};
  if (const std::vector<int64_t> uids = NumbersOnLine(status, "Uid:"); !uids.empty()) thread.uid = uids[0];
  thread.switches = thread.sleeps + LastNumberOn(status, "nonvoluntary_ctxt_switches:");

  const auto found = last_.find(tid);
  const ThreadFacts* last =
      found != last_.end() && found->second.start_ns == thread.start_ns ? &found->second : nullptr;
  if (last != nullptr && (thread.exec_count == 0 || thread.exec_count == last->exec_count)) {
    std::tie(thread.exec_count, thread.tls_base, thread.exit_futex) =
        std::tie(last->exec_count, last->tls_base, last->exit_futex);
  }
  if (thread.ended) return thread;
  if (!thread.tls_base) FindDescriptor(thread);
  if (last != nullptr && last->switches == thread.switches && last->state != ThreadState::kRunning &&
      stat->state != 'R' && stat->state != 'D') {
    std::tie(thread.state, thread.syscall, thread.registers, thread.cpu_ns, thread.io_bytes) =
        std::tie(last->state, last->syscall, last->registers, last->cpu_ns, last->io_bytes);
    return thread;
  }

  std::string text = ReadTaskFile(pid, tid, "syscall");
  for (int i = 1; i < kTriesToFindAsleep && text == "running\n"; ++i) text = ReadTaskFile(pid, tid, "syscall");
  const std::optional<BlockedCall> call = ParseSyscall(text);
  if (text.empty()) thread.state = StateOfLetter(stat->state, "");
  if (call) {
    thread.state = StateOfLetter(stat->state == 'R' ? 'S' : stat->state, ReadTaskFile(pid, tid, "wchan"));
    std::tie(thread.syscall, thread.registers) = std::tie(call->syscall, call->registers);
  }
  const std::string io = ReadTaskFile(pid, tid, "io");
  thread.io_bytes = LastNumberOn(io, "rchar:") + LastNumberOn(io, "wchar:");
  const std::string schedule = ReadTaskFile(pid, tid, "sched");
  thread.cpu_ns = SchedulerTime(schedule, "se.sum_exec_runtime").value_or(stat->cpu_ns);
  if (call) {
    thread.asleep_ns = std::min(clocks_.Since(SchedulerTime(schedule, "se.exec_start").value_or(0), stat->cpu),
                                MonotonicNow() - (last != nullptr ? last_listed_ : thread.start_ns));
  }
  return thread;
}

absl::StatusOr<std::vector<ThreadFacts>> ProcThreads::List() {
  if (timespec boot{}; !suspended_ && clock_gettime(CLOCK_BOOTTIME, &boot) == 0) {
    suspended_ = boot.tv_sec * kSecond + boot.tv_nsec - MonotonicNow();
  }
  const Nanos now = MonotonicNow();
  FindDescendants();
  clocks_.Update();
  std::vector<ThreadFacts> threads;
  for (const auto& [pid, start] : watched_) {
    const size_t first = threads.size();
    struct stat pid_namespace {};
    for (const int tid : NumberedEntries(ProcPath(pid, "task"), kMaxJobThreads)) {
      std::optional<ThreadFacts> thread = ReadThread(pid, tid);
      if (!thread) continue;
      if (pid_namespace.st_ino == 0) stat(TaskPath(pid, tid, "ns/pid").c_str(), &pid_namespace);
      threads.push_back(*std::move(thread));
    }
    if (threads.size() >= kMaxJobThreads) {
      return absl::ResourceExhaustedError("the job has too many threads. Watch fewer processes at a time.");
    }
    const std::span<ThreadFacts> own(threads.begin() + static_cast<ptrdiff_t>(first), threads.end());
    for (ThreadFacts& thread : own) {
      thread.pid_namespace = static_cast<uint32_t>(pid_namespace.st_ino);
      thread.forked = own.front().forked;
    }
    FindExitFutexes(own);
  }
  last_.clear();
  for (const ThreadFacts& thread : threads) last_[thread.tid] = thread;
  last_listed_ = now;
  return threads;
}

}  // namespace torchbpf
