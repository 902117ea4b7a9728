#include "host/procfs.h"

#include "host/timed_reads.h"
#include "target/other_processes.h"

namespace torchbpf {

absl::StatusOr<std::vector<Mapping>> ReadMappings(int tid) {
  constexpr size_t kMaxMapsSize = 64 << 20;
  const absl::StatusOr<std::string> text = ReadMemoryFile(ProcPath(tid, "maps"), kMaxMapsSize);
  if (!text.ok()) return text.status();
  return ParseMappings(*text);
}

// A main thread that has exited has no mappings, though its process goes on.
bool UsesTorchOrNccl(int pid) {
  constexpr size_t kThreadsTried = 4;
  absl::StatusOr<std::vector<Mapping>> mappings = ReadMappings(pid);
  if (mappings.ok() && mappings->empty()) {
    for (const int tid : NumberedEntries(ProcPath(pid, "task"), kThreadsTried)) {
      if (tid != pid && (!mappings.ok() || mappings->empty())) mappings = ReadMappings(tid);
    }
  }
  return mappings.ok() && MapsTorchOrNccl(*mappings);
}

std::optional<TaskStatus> ReadStatus(int tid) {
  return ParseStatus(ReadFile(ProcPath(tid, "status"), kMaxStatusSize).value_or(""));
}

void AddCgroupLabels(int pid, JobLabels& labels) {
  AddCgroupLabels(ReadFile(ProcPath(pid, "cgroup"), kMaxCgroupTableSize).value_or(""), labels);
}

}  // namespace torchbpf
