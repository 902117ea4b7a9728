#include "target/process_table.h"

#include <linux/futex.h>
#include <sys/syscall.h>

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "target/other_processes.h"

namespace torchbpf {
namespace {

constexpr Nanos kLastingWait = 20 * kMillisecond;
constexpr Nanos kRetryAfterTimeout = 5 * 60 * kSecond;

// What could not be read in time stays missing from what we know of a process.
struct Timeouts {
  std::map<bool, Gap> first;      // By whether it could hide a finding.
  std::optional<Nanos> retry_at;  // When the process is to be read afresh.
};

struct MappingHistory {
  uint64_t code_pages = 0;
  int tid = 0;
  std::map<int, Address> shared_futexes;  // For each thread, the last one that the mappings were read again for.
};

bool SameProgram(const ThreadFacts& left, const ThreadFacts& right) {
  return left.process_start_ns == right.process_start_ns && left.exec_count == right.exec_count;
}

void UpdateThread(const ThreadFacts& facts, Nanos elapsed, ThreadView& thread) {
  if (thread.facts.start_ns != facts.start_ns) thread = {};
  const bool was_at_rest = thread.process != nullptr && thread.state() != ThreadState::kRunning;
  const ThreadFacts before = std::exchange(thread.facts, facts);
  thread.ran = !was_at_rest || before.switches != facts.switches || thread.state() == ThreadState::kRunning;
  // The clock of an idle CPU stands still, so our own count can be the higher one.
  if (!thread.ran) thread.facts.asleep_ns = std::max(facts.asleep_ns, before.asleep_ns + elapsed);
  if (thread.name.empty() || before.name != facts.name) {
    thread.name = facts.name;
    thread.short_name.clear();
  }
}

void UpdateProcess(const std::vector<const ThreadFacts*>& listed, Nanos elapsed, const JobView& job,
                   ProcessView& process) {
  const auto first_alive = std::ranges::find(listed, false, &ThreadFacts::ended);
  const ThreadFacts& leader = first_alive != listed.end() ? **first_alive : *listed.front();
  const std::optional<Nanos> retry_at = process.State<Timeouts>().retry_at;
  if (!SameProgram(process.leader, leader) || (retry_at && job.now > *retry_at)) process = {};
  process.target = &job.target;
  process.classifier = &job.classifier;
  process.leader = leader;

  std::map<int, ThreadView> threads;
  process.by_pthread.clear();
  process.by_local_tid.clear();
  process.by_exit_futex.clear();
  for (const ThreadFacts* facts : listed) {
    if (facts->ended) continue;
    threads.insert(process.threads.extract(facts->tid));
    ThreadView& thread = threads[facts->tid];
    UpdateThread(*facts, elapsed, thread);
    thread.process = &process;
    process.by_pthread[thread.pthread()] = &thread;
    process.by_local_tid[facts->local_tid] = &thread;
    if (facts->exit_futex) process.by_exit_futex[*facts->exit_futex] = &thread;
  }
  process.threads = std::move(threads);
}

Nanos StartOfProgram(const JobView& job, const ProcessView& process) {
  const std::vector<const ProcessView*> ancestors = job.ForkAncestorsOf(process);
  return job.wall_time - (job.now - (ancestors.empty() ? &process : ancestors.back())->leader.process_start_ns);
}

// Reading a process's mappings takes its memory-map lock, so it is done only when code was loaded, or when a thread
// has come to rest on a futex that may lie in shared memory which we do not know of.
bool HasNewSharedWait(ProcessView& process) {
  bool found = false;
  std::map<int, Address>& known = process.State<MappingHistory>().shared_futexes;
  std::erase_if(known, [&](const auto& entry) { return !process.threads.contains(entry.first); });
  for (const auto& [tid, thread] : process.threads) {
    const Address futex = thread.argument(0);
    if (!thread.blocked() || thread.facts.syscall != SYS_futex || (thread.argument(1) & FUTEX_PRIVATE_FLAG) != 0 ||
        process.by_exit_futex.contains(futex) || thread.facts.asleep_ns < kLastingWait) {
      continue;
    }
    found = std::exchange(known[tid], futex) != futex || found;
  }
  return found;
}

// Any read of its memory would then block. Only a thread in an uninterruptible sleep can hold that lock for long.
bool HasLockedMappings(const ProcessView& process) {
  const auto stuck = [](const auto& thread) { return thread.second.state() == ThreadState::kUninterruptible; };
  return std::ranges::any_of(process.threads, stuck) && process.target->MappingsAreLocked(process.live_tid());
}

// Without BPF, a thread that runs or may not be read has no registers.
Address AddressInStack(const ProcessView& process, const std::vector<Mapping>& mappings) {
  const Address top = process.leader.registers.value[REG_SP];
  const auto stack = std::ranges::find(mappings, "[stack]", &Mapping::path);
  return top != 0 || stack == mappings.end() ? top : stack->end - 1;
}

void OpenProcess(bool reread_mappings, BinaryCache& binaries, JobView& job, ProcessView& process) {
  const int tid = process.live_tid();
  auto& history = process.State<MappingHistory>();
  process.memory = job.target.OpenMemory(tid, [&process](Address address) {
    return process.space ? process.space->BackingAt(address) : Backing::kUnknown;
  });
  const bool new_code = history.code_pages != process.leader.code_pages || !process.space;
  if (!new_code && !reread_mappings && history.tid == tid && !HasLockedMappings(process)) return;

  absl::StatusOr<std::vector<Mapping>> mappings = job.target.ReadMappings(tid);
  if (mappings.ok()) process.memory->Read<char>(AddressInStack(process, *mappings));
  if (absl::IsDeadlineExceeded(mappings.status())) {
    job.AddGap({GapCode::kReadTimedOut,
                absl::StrCat("the mappings of pid ", process.pid(), " cannot be read: ", mappings.status().message()),
                process.pid(), true});
  } else if (process.memory->denied() || absl::IsPermissionDenied(mappings.status())) {
    job.AddGap({GapCode::kProcessUnreadable,
                absl::StrCat("the memory of pid ", process.pid(), " may not be read: torchbpf needs CAP_SYS_PTRACE"),
                process.pid()});
    mappings = absl::PermissionDeniedError("");
  } else if (!mappings.ok() && !StatusOf(job.target, tid).value_or(TaskStatus{.zombie = true}).zombie) {
    job.AddGap({GapCode::kProcessUnreadable,
                absl::StrCat("the mappings of pid ", process.pid(), " cannot be read: ", mappings.status().message()),
                process.pid()});
  }
  if (!mappings.ok() || mappings->empty()) {  // Otherwise it has just ended.
    process.space.reset();
    return;
  }
  if (!process.space) process.space = std::make_unique<AddressSpace>(job.target, binaries);
  process.space->Update(tid, *std::move(mappings));
  process.space_version += static_cast<int>(new_code);
  history.code_pages = process.leader.code_pages;
  history.tid = tid;
}

}  // namespace

void UpdateProcesses(const std::vector<ThreadFacts>& threads, Nanos elapsed,
                     const std::function<bool(const ProcessView&)>& admit, BinaryCache& binaries, JobView& job) {
  std::map<int, std::vector<const ThreadFacts*>> by_pid;
  for (const ThreadFacts& thread : threads) by_pid[thread.pid].push_back(&thread);
  std::erase_if(job.processes, [&](const auto& process) { return !by_pid.contains(process.first); });

  bool reread_mappings = false;
  for (const auto& [pid, listed] : by_pid) {
    UpdateProcess(listed, elapsed, job, job.processes[pid]);
    reread_mappings = HasNewSharedWait(job.processes[pid]) || reread_mappings;
  }
  for (auto& [pid, process] : job.processes) {
    if (process.program_started == 0) process.program_started = StartOfProgram(job, process);
    if (process.zombie()) {
      process.space.reset();
    } else if (!admit(process)) {
      process.space.reset();
      process.states = {};
    } else {
      OpenProcess(reread_mappings, binaries, job, process);
    }
  }
}

void NoteTimeouts(const JobView& job) {
  const std::vector<TimedOutRead> reads = job.target.TakeTimeouts();
  for (auto& [pid, process] : job.processes) {
    auto& timeouts = process.State<Timeouts>();
    for (const TimedOutRead& read : reads) {
      if (!process.threads.contains(read.tid)) continue;
      const std::string message =
          absl::StrCat("a read of ", read.what, " for pid ", pid, " timed out. Check its mount");
      timeouts.first.try_emplace(read.essential, Gap{GapCode::kReadTimedOut, message, pid, read.essential});
      if (read.essential && !timeouts.retry_at) timeouts.retry_at = job.now + kRetryAfterTimeout;
    }
    for (const auto& [essential, gap] : timeouts.first) job.AddGap(gap);
  }
}

}  // namespace torchbpf
