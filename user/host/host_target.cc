#include "host/host_target.h"

#include <sys/stat.h>

#include <cstring>

#include "absl/time/clock.h"
#include "base/time.h"
#include "host/access.h"
#include "host/hardware_breakpoint.h"
#include "host/heap_scan.h"
#include "host/mapped_file.h"
#include "host/mounts.h"
#include "host/perf_stacks.h"
#include "host/process_memory.h"
#include "host/procfs.h"
#include "host/target_files.h"
#include "host/timed_reads.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxProcesses = 1 << 16;
constexpr size_t kMaxEnvironmentSize = 1 << 20;
constexpr Nanos kSamplerPatience = 15 * kMillisecond;
// Without BPF there are no saved registers to fall back on, so a thread is given time to get a CPU.
constexpr Nanos kPerfPatience = 250 * kMillisecond;

// The kernel's task states.
constexpr uint32_t kInterruptible = 0x1;
constexpr uint32_t kUninterruptible = 0x2;
constexpr uint32_t kStopped = 0x4;
constexpr uint32_t kTraced = 0x8;
constexpr uint32_t kFrozen = 0x8000;

ThreadState StateOf(const thread_record& record) {
  if ((record.flags & THREAD_ON_CPU) != 0) return ThreadState::kRunning;
  if ((record.state & kTraced) != 0) return ThreadState::kTraced;
  if ((record.state & (kStopped | kFrozen)) != 0 || (record.flags & THREAD_FROZEN) != 0) return ThreadState::kStopped;
  if ((record.state & kUninterruptible) != 0) return ThreadState::kUninterruptible;
  return (record.state & kInterruptible) != 0 ? ThreadState::kSleeping : ThreadState::kRunning;
}

ThreadFacts FactsOf(const thread_record& record) {
  return {.pid = static_cast<int>(record.pid),
          .tid = static_cast<int>(record.tid),
          .parent_pid = static_cast<int>(record.parent_pid),
          .local_pid = static_cast<int>(record.local_pid),
          .local_tid = static_cast<int>(record.local_tid),
          .pid_namespace = record.pid_namespace,
          .name = std::string(record.comm, strnlen(record.comm, sizeof record.comm)),
          .state = StateOf(record),
          .ended = record.exit_state != 0 || (record.flags & THREAD_EXITING) != 0,
          .exit_code = record.exit_code,
          .forked = (record.flags & THREAD_FORKED) != 0,
          .start_ns = static_cast<Nanos>(record.start_ns),
          .process_start_ns = static_cast<Nanos>(record.process_start_ns),
          .exec_count = record.exec_count,
          .code_pages = record.code_pages,
          .switches = record.switches,
          .sleeps = record.sleeps,
          .cpu_ns = static_cast<Nanos>(record.cpu_ns),
          .io_bytes = record.io_bytes,
          .asleep_ns = static_cast<Nanos>(record.asleep_ns),
          .syscall = (record.flags & THREAD_ON_CPU) != 0 ? -1 : record.syscall,
          .registers = record.registers,
          .tls_base = record.tls_base,
          .exit_futex = record.clear_child_tid,
          .history = record.history,
          .futex = record.futex,
          .uid = record.uid};
}

}  // namespace

HostFacts ProcTarget::Host() {
  struct stat pid_namespace {};
  stat("/proc/self/ns/pid", &pid_namespace);
  return {HostName(), getpid(), static_cast<uint32_t>(pid_namespace.st_ino)};
}

Nanos ProcTarget::MonotonicTime() { return MonotonicNow(); }
Nanos ProcTarget::WallTime() { return absl::GetCurrentTimeNanos(); }
absl::StatusOr<std::vector<ThreadFacts>> ProcTarget::ListThreads() { return threads_.List(); }
absl::StatusOr<std::vector<file_record>> ProcTarget::ListFiles() { return files_.List(threads_.watched()); }
std::vector<int> ProcTarget::ListPids() { return NumberedEntries("/proc", kMaxProcesses); }
absl::StatusOr<std::vector<Mapping>> ProcTarget::ReadMappings(int tid) { return torchbpf::ReadMappings(tid); }

absl::Status ProcTarget::CheckAccessToJob() {
  threads_.FindDescendants();
  absl::Status first;
  for (const auto& [pid, start] : threads_.watched()) {
    absl::Status access = CheckAccess(pid);
    if (access.ok()) return access;
    first.Update(access);
  }
  return first;
}

std::map<int, StackCopy> ProcTarget::CopyStacks(const std::vector<int>& tids) {
  return CopyStacksByPerf(tids, kPerfPatience);
}

bool ProcTarget::MappingsAreLocked(int tid) {
  return absl::IsDeadlineExceeded(ReadMemoryFile(ProcPath(tid, "cmdline"), 0).status());
}

std::unique_ptr<Memory> ProcTarget::OpenMemory(int tid, BackingOf backing) {
  return std::make_unique<ProcessMemory>(tid, std::move(backing));
}

std::vector<Address> ProcTarget::ScanHeap(int tid, const std::vector<Mapping>& mappings,
                                          const std::vector<uint64_t>& words, size_t limit) {
  return torchbpf::ScanHeap(tid, mappings, words, limit);
}

std::unique_ptr<ObjectFile> ProcTarget::OpenObjectFile(int tid, const Mapping& mapping) {
  return MappedFile::Open(tid, mapping);
}

std::string ProcTarget::ReadKernelFile(const std::string& path, size_t limit) {
  return ReadFile(path, limit).value_or("");
}

std::string ProcTarget::ReadKernelLink(const std::string& path) { return ReadLink(path); }

std::string ProcTarget::ReadEnvironment(int tid) {
  return ReadMemoryFile(ProcPath(tid, "environ"), kMaxEnvironmentSize).value_or("");
}

std::string ProcTarget::ReadJobFile(int tid, const std::string& path, size_t limit) {
  return ReadAsProcess(tid, path, limit);
}

std::string ProcTarget::ReadEndOfJobFile(int tid, const std::string& path, size_t size) {
  return ReadEndAsProcess(tid, path, size);
}

FileStamp ProcTarget::StampOfJobFile(int tid, const std::string& path) { return StampAsProcess(tid, path); }

Mount ProcTarget::MountOf(int tid, const std::string& absolute_path) { return MountOfPath(tid, absolute_path); }
bool ProcTarget::IsLocalDevice(int tid, uint64_t device) { return torchbpf::IsLocalDevice(tid, device); }

std::vector<TimedOutRead> ProcTarget::TakeTimeouts() {
  std::vector<TimedOutRead> reads;
  for (const ReadRequest& request : torchbpf::TakeTimeouts()) {
    reads.push_back({request.tid, request.what, request.essential});
  }
  return reads;
}

std::unique_ptr<Breakpoint> ProcTarget::SetBreakpoint(int tid, Address instruction) {
  return SetHardwareBreakpoint(tid, instruction);
}

std::vector<HostEvent> ProcTarget::ReadHostEvents(Nanos since, const std::vector<GpuUser>& users) {
  return host_events_.Read(since, users);
}

absl::StatusOr<std::vector<ThreadFacts>> BpfTarget::ListThreads() {
  const absl::StatusOr<std::vector<thread_record>> records = tracer_.ListThreads();
  if (!records.ok()) return records.status();
  std::vector<ThreadFacts> threads(records->size());
  std::ranges::transform(*records, threads.begin(), FactsOf);
  return threads;
}

std::map<int, StackCopy> BpfTarget::CopyStacks(const std::vector<int>& tids) {
  std::map<int, StackCopy> copies;
  for (const auto& [tid, sample] : tracer_.Sample(tids, kSamplerPatience)) {
    copies[tid] = {sample->registers, sample->address, {reinterpret_cast<const char*>(sample->data), sample->size}};
  }
  return copies;
}

Events BpfTarget::TakeEvents() {
  Events events{.exits = tracer_.TakeExits(), .incomplete_probes = probes_.Incomplete()};
  for (auto& [header, bytes] : tracer_.TakeProbeRecords()) {
    events.records.push_back(
        {probes_.NameOf(header.probe), static_cast<int>(header.pid), static_cast<int>(header.tid), std::move(bytes)});
  }
  return events;
}

}  // namespace torchbpf
