// The machine that we run on, through BPF, /proc and process_vm_readv.
#pragma once

#include "host/host_events.h"
#include "host/proc_files.h"
#include "host/proc_threads.h"
#include "kernel/probes.h"
#include "kernel/tracer.h"
#include "target/target.h"

namespace torchbpf {

// Without BPF. It has no history: no exits, no wake-ups and no syscalls but those that threads sleep in.
class ProcTarget : public Target {
 public:
  HostFacts Host() override;
  Nanos MonotonicTime() override;
  Nanos WallTime() override;
  void Watch(int pid) override { threads_.Watch(pid); }
  absl::StatusOr<std::vector<ThreadFacts>> ListThreads() override;
  absl::StatusOr<std::vector<file_record>> ListFiles() override;
  std::vector<int> ListPids() override;
  std::map<int, StackCopy> CopyStacks(const std::vector<int>& tids) override;
  absl::StatusOr<std::vector<Mapping>> ReadMappings(int tid) override;
  bool MappingsAreLocked(int tid) override;
  std::unique_ptr<Memory> OpenMemory(int tid, BackingOf backing) override;
  std::vector<Address> ScanHeap(int tid, const std::vector<Mapping>& mappings, const std::vector<uint64_t>& words,
                                size_t limit) override;
  std::unique_ptr<ObjectFile> OpenObjectFile(int tid, const Mapping& mapping) override;
  std::string ReadKernelFile(const std::string& path, size_t limit) override;
  std::string ReadKernelLink(const std::string& path) override;
  std::string ReadEnvironment(int tid) override;
  std::string ReadJobFile(int tid, const std::string& path, size_t limit) override;
  std::string ReadEndOfJobFile(int tid, const std::string& path, size_t size) override;
  FileStamp StampOfJobFile(int tid, const std::string& path) override;
  Mount MountOf(int tid, const std::string& absolute_path) override;
  bool IsLocalDevice(int tid, uint64_t device) override;
  std::vector<TimedOutRead> TakeTimeouts() override;
  std::unique_ptr<Breakpoint> SetBreakpoint(int tid, Address instruction) override;
  SyscallTracing Tracing() override { return {}; }
  Events TakeEvents() override { return {}; }
  std::vector<HostEvent> ReadHostEvents(Nanos since, const std::vector<GpuUser>& users) override;

  // Fails only if none of the job's processes may be read.
  absl::Status CheckAccessToJob();

 private:
  ProcThreads threads_;
  ProcFiles files_;
  HostEvents host_events_;
};

class BpfTarget : public ProcTarget {
 public:
  BpfTarget(Tracer& tracer, const Probes& probes) : tracer_(tracer), probes_(probes) {}

  void Watch(int pid) override { tracer_.Watch(pid); }
  absl::StatusOr<std::vector<ThreadFacts>> ListThreads() override;
  absl::StatusOr<std::vector<file_record>> ListFiles() override { return tracer_.ListFiles(); }
  std::map<int, StackCopy> CopyStacks(const std::vector<int>& tids) override;
  SyscallTracing Tracing() override { return probes_.Tracing(); }
  Events TakeEvents() override;

 private:
  Tracer& tracer_;
  const Probes& probes_;
};

}  // namespace torchbpf
