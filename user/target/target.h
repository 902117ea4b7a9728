// The machine that a job runs on, as the readers see it. Nothing else lies between them and the outside world, so the
// same readers work on a live host (host/host_target.h) and on a recording (tests/replay).
//
// The contract, for whoever implements it:
// - Nothing here stops, signals or writes to a process.
// - No call blocks for more than a few seconds, whatever the job or its file systems do.
// - Ids are those of the tracer's PID namespace. A `tid` is any live thread of the process that is meant.
// - What is gone or refused comes back as an error or as empty, and never as a guess.
// And for whoever calls it: the job runs on meanwhile and may mean harm, so any answer can be torn or forged.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "target/memory.h"
#include "target/object_file.h"
#include "target/proc_text.h"
#include "target/thread_facts.h"

namespace torchbpf {

struct HostFacts {
  std::string name;
  int own_pid = 0;
  uint32_t own_pid_namespace = 0;
};

// The latest unbroken interval in which syscalls were traced. ThreadFacts' histories tell nothing outside it.
struct SyscallTracing {
  bool on = false;
  Nanos since = 0;
  Nanos until = 0;                // Meaningless while it is on.
  Nanos wakeups_since = 0;        // Likewise for the histories of futexes. 0 while wake-ups are not traced.
  std::map<int, Nanos> followed;  // By tid: since when the calls of its polling loop are traced, even if `on` is false.
};

// The registers and the top of the stack of a running thread, taken at one instant.
struct StackCopy {
  user_registers registers{};
  Address address = 0;
  std::string bytes;
};

// What one probe has sent from one process.
struct ProbeRecord {
  std::string probe;
  int pid = 0;
  int tid = 0;
  std::string bytes;  // As its BPF program wrote them.

  template <typename Record>
  Record As() const {
    Record record{};
    bytes.copy(reinterpret_cast<char*>(&record), sizeof record);
    return record;
  }
};

// What has happened since the last call, oldest first.
struct Events {
  std::vector<exit_record> exits;
  std::vector<ProbeRecord> records;
  std::vector<std::string> incomplete_probes;  // Those that are off, or have lost records.
};

// A read that was given up, as on a dead network mount.
struct TimedOutRead {
  int tid = 0;
  std::string what;        // Completes "a read of ... timed out".
  bool essential = false;  // Its absence could hide a finding.
};

// Tells whether a file is still the one that it was. All zeros if it cannot be read.
struct FileStamp {
  uint64_t device = 0;
  uint64_t inode = 0;
  Nanos modified = 0;  // By the wall clock. Whoever copies a file can set this one, but not the next.
  Nanos changed = 0;
};

struct GpuUser {
  int tid = 0;
  std::string bus_id;  // Empty if it is not known.
};

// Tells whether a thread has come to an instruction, such as the one that a call returns to. That is the only exact
// sign of progress for a thread that spins: a healthy job can be in the same synchronisation at every inspection.
class Breakpoint {
 public:
  virtual ~Breakpoint() = default;
  virtual bool WasHit() const = 0;
};

class Target {
 public:
  virtual ~Target() = default;

  virtual HostFacts Host() = 0;
  virtual Nanos MonotonicTime() = 0;
  virtual Nanos WallTime() = 0;

  // Adds a process and its descendants to the job, from the next ListThreads on.
  virtual void Watch(int pid) = 0;
  // Each inspection begins with this call. A process that is a zombie has just its leader, with `ended` set.
  virtual absl::StatusOr<std::vector<ThreadFacts>> ListThreads() = 0;
  // The job's descriptors, and those of other processes that hold an end of its pipes or sockets. Expensive.
  virtual absl::StatusOr<std::vector<file_record>> ListFiles() = 0;
  // All processes of the host, watched or not.
  virtual std::vector<int> ListPids() = 0;
  // A thread that does not run within a few milliseconds has no entry.
  virtual std::map<int, StackCopy> CopyStacks(const std::vector<int>& tids) = 0;

  virtual absl::StatusOr<std::vector<Mapping>> ReadMappings(int tid) = 0;
  // Whether a thread that is stuck in the kernel holds the lock on them. Any read of its memory would then block.
  virtual bool MappingsAreLocked(int tid) = 0;
  // Never null. It does not bring in pages that `backing` says could block. Without `backing` it reads any.
  virtual std::unique_ptr<Memory> OpenMemory(int tid, BackingOf backing) = 0;
  // The last resort for finding an object: the addresses at which one of `words` stands in private, writable,
  // anonymous memory. It reads only resident pages, and at most `limit` bytes, the smallest mappings first.
  virtual std::vector<Address> ScanHeap(int tid, const std::vector<Mapping>& mappings,
                                        const std::vector<uint64_t>& words, size_t limit) = 0;
  // Null if the mapping is no ELF file for this processor, or cannot be opened.
  virtual std::unique_ptr<ObjectFile> OpenObjectFile(int tid, const Mapping& mapping) = 0;

  // A file that the kernel serves, under /proc or /sys. Empty if it cannot be read or is longer than `limit`.
  virtual std::string ReadKernelFile(const std::string& path, size_t limit) = 0;
  virtual std::string ReadKernelLink(const std::string& path) = 0;
  // The variables that the process was started with, each ended by a zero byte.
  virtual std::string ReadEnvironment(int tid) = 0;
  // A regular file that the job names, opened inside the process's root and with its user's rights.
  virtual std::string ReadJobFile(int tid, const std::string& path, size_t limit) = 0;
  // The same, but the last `size` bytes of a file of any length.
  virtual std::string ReadEndOfJobFile(int tid, const std::string& path, size_t size) = 0;
  virtual FileStamp StampOfJobFile(int tid, const std::string& path) = 0;
  // By the name alone, without touching that file system. Empty if there is none.
  virtual Mount MountOf(int tid, const std::string& absolute_path) = 0;
  // Whether the file system on that device answers without a server's help.
  virtual bool IsLocalDevice(int tid, uint64_t device) = 0;
  virtual std::vector<TimedOutRead> TakeTimeouts() = 0;

  // Null if the machine has no debug registers, or the thread has none of its four to spare.
  virtual std::unique_ptr<Breakpoint> SetBreakpoint(int tid, Address instruction) = 0;
  virtual SyscallTracing Tracing() = 0;
  virtual Events TakeEvents() = 0;
  // The kernel's lines on faults from `since` on. With `users`, also the state of what lies between their GPUs.
  virtual std::vector<HostEvent> ReadHostEvents(Nanos since, const std::vector<GpuUser>& users) = 0;
};

}  // namespace torchbpf
