#include "capture/census.h"

#include <linux/futex.h>
#include <sys/syscall.h>

#include <algorithm>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "base/time.h"
#include "process/patient_reads.h"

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

bool SameProgram(const thread_record& left, const thread_record& right) {
  return left.process_start_ns == right.process_start_ns && left.exec_count == right.exec_count;
}

void UpdateThread(const thread_record& record, Nanos elapsed, ThreadView& thread) {
  if (thread.record.start_ns != record.start_ns) thread = {};
  const bool was_at_rest = thread.process != nullptr && thread.state() != ThreadState::kRunning;
  const thread_record before = std::exchange(thread.record, record);
  thread.ran = !was_at_rest || before.switches != record.switches || thread.state() == ThreadState::kRunning;
  // The clock of an idle CPU stands still, so our own count can be the higher one.
  if (!thread.ran) thread.record.asleep_ns = std::max<uint64_t>(record.asleep_ns, before.asleep_ns + elapsed);
  if (thread.name.empty() || std::memcmp(before.comm, record.comm, sizeof record.comm) != 0) {
    thread.name.assign(record.comm, strnlen(record.comm, sizeof record.comm));
  }
}

void UpdateProcess(const std::vector<const thread_record*>& records, Nanos elapsed, ProcessView& process) {
  const auto alive = [](const thread_record* record) {
    return record->exit_state == 0 && (record->flags & THREAD_EXITING) == 0;
  };
  const auto first_alive = std::ranges::find_if(records, alive);
  const thread_record& leader = first_alive != records.end() ? **first_alive : *records.front();
  const std::optional<Nanos> retry_at = process.State<Timeouts>().retry_at;
  if (!SameProgram(process.leader, leader) || (retry_at && MonotonicNow() > *retry_at)) process = {};
  process.leader = leader;

  std::map<int, ThreadView> threads;
  process.by_tls_base.clear();
  process.by_local_tid.clear();
  process.by_exit_futex.clear();
  for (const thread_record* record : records) {
    if (!alive(record)) continue;
    const int tid = static_cast<int>(record->tid);
    threads.insert(process.threads.extract(tid));
    ThreadView& thread = threads[tid];
    UpdateThread(*record, elapsed, thread);
    thread.process = &process;
    process.by_tls_base[record->tls_base] = &thread;
    process.by_local_tid[record->local_tid] = &thread;
    process.by_exit_futex[record->clear_child_tid] = &thread;
  }
  process.threads = std::move(threads);
}

// Reading a process's mappings takes its memory-map lock, so it is done only when code was loaded, or when a thread
// has come to rest on a futex that may lie in shared memory which we do not know of.
bool HasNewSharedWait(ProcessView& process) {
  bool found = false;
  std::map<int, Address>& known = process.State<MappingHistory>().shared_futexes;
  std::erase_if(known, [&](const auto& entry) { return !process.threads.contains(entry.first); });
  for (const auto& [tid, thread] : process.threads) {
    const Address futex = thread.argument(0);
    if (!thread.blocked() || thread.record.syscall != SYS_futex || (thread.argument(1) & FUTEX_PRIVATE_FLAG) != 0 ||
        process.by_exit_futex.contains(futex) || static_cast<Nanos>(thread.record.asleep_ns) < kLastingWait) {
      continue;
    }
    found = std::exchange(known[tid], futex) != futex || found;
  }
  return found;
}

// Any read of its memory would then block. Only a thread in an uninterruptible sleep can hold that lock for long.
bool HasLockedMappings(const ProcessView& process) {
  const auto stuck = [](const auto& thread) { return thread.second.state() == ThreadState::kUninterruptible; };
  return std::ranges::any_of(process.threads, stuck) &&
         absl::IsDeadlineExceeded(ReadMemoryFile(ProcPath(process.live_tid(), "cmdline"), 0).status());
}

void OpenProcess(bool reread_mappings, BinaryCache& binaries, Scene& scene, ProcessView& process) {
  const int tid = process.live_tid();
  auto& history = process.State<MappingHistory>();
  process.memory = std::make_unique<ProcessMemory>(tid, [&process](Address address) {
    return process.space ? process.space->BackingOf(address) : ProcessMemory::Backing::kUnknown;
  });
  const bool new_code = history.code_pages != process.leader.code_pages || !process.space;
  if (!new_code && !reread_mappings && history.tid == tid && !HasLockedMappings(process)) return;

  absl::StatusOr<std::vector<Mapping>> mappings = ReadMappings(tid);
  if (mappings.ok()) process.memory->Read<char>(process.leader.registers.value[REG_SP]);
  if (absl::IsDeadlineExceeded(mappings.status())) {
    scene.gaps.insert(
        {"read_timed_out",
         absl::StrCat("the mappings of pid ", process.pid(), " cannot be read: ", mappings.status().message()),
         process.pid(), true});
  } else if (process.memory->denied() || absl::IsPermissionDenied(mappings.status())) {
    scene.gaps.insert(
        {"process_unreadable",
         absl::StrCat("the memory of pid ", process.pid(), " may not be read: torchbpf needs CAP_SYS_PTRACE"),
         process.pid(), true});
    mappings = ErrnoStatus(EPERM);
  } else if (!mappings.ok() && ReadStatus(tid)) {
    scene.gaps.insert(
        {"process_unreadable",
         absl::StrCat("the mappings of pid ", process.pid(), " cannot be read: ", mappings.status().message()),
         process.pid(), true});
  }
  if (!mappings.ok() || mappings->empty()) {  // Otherwise it has just ended.
    process.space.reset();
    return;
  }
  if (!process.space) process.space = std::make_unique<AddressSpace>(binaries);
  process.space->Update(tid, *std::move(mappings));
  process.space_version += static_cast<int>(new_code);
  history.code_pages = process.leader.code_pages;
  history.tid = tid;
}

}  // namespace

void UpdateCensus(const std::vector<thread_record>& records, Nanos elapsed, BinaryCache& binaries, Scene& scene) {
  std::map<int, std::vector<const thread_record*>> by_pid;
  for (const thread_record& record : records) by_pid[static_cast<int>(record.pid)].push_back(&record);
  std::erase_if(scene.processes, [&](const auto& process) { return !by_pid.contains(process.first); });

  bool reread_mappings = false;
  for (const auto& [pid, threads] : by_pid) {
    UpdateProcess(threads, elapsed, scene.processes[pid]);
    reread_mappings = HasNewSharedWait(scene.processes[pid]) || reread_mappings;
  }
  for (auto& [pid, process] : scene.processes) {
    if (process.zombie()) {
      process.space.reset();
    } else {
      OpenProcess(reread_mappings, binaries, scene, process);
    }
  }
}

void NoteTimeouts(Scene& scene) {
  const std::vector<Errand> errands = TakeTimeouts();
  for (auto& [pid, process] : scene.processes) {
    auto& timeouts = process.State<Timeouts>();
    for (const Errand& errand : errands) {
      if (!process.threads.contains(errand.tid)) continue;
      const std::string message =
          absl::StrCat("a read of ", errand.what, " for pid ", pid, " timed out. Check its mount");
      timeouts.first.try_emplace(errand.essential, Gap{"read_timed_out", message, pid, errand.essential});
      if (errand.essential && !timeouts.retry_at) timeouts.retry_at = scene.now + kRetryAfterTimeout;
    }
    for (const auto& [essential, gap] : timeouts.first) scene.gaps.insert(gap);
  }
}

}  // namespace torchbpf
