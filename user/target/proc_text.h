// The text of the files in /proc, parsed.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "target/memory.h"
#include "torchbpf/snapshot.h"

namespace torchbpf {

std::string ProcPath(int pid, absl::string_view entry);

// The numbers on a line such as "Uid:" of /proc/PID/status or of an fdinfo file.
std::vector<int64_t> NumbersOnLine(absl::string_view text, absl::string_view label);

struct Mapping {
  Address start = 0;
  Address end = 0;
  uint64_t offset = 0;
  uint64_t device = 0;
  uint64_t inode = 0;
  bool writable = false;
  bool executable = false;
  bool shared = false;
  bool deleted = false;
  std::string path;
};
std::vector<Mapping> ParseMappings(absl::string_view text);

struct TaskStatus {
  int pid = 0;  // Of the process, also when asked about a thread.
  int parent_pid = 0;
  int tracer_pid = 0;
  uid_t uid = 0;
  gid_t gid = 0;
  bool zombie = false;
  bool kernel_thread = false;
  std::vector<gid_t> groups;
};
inline constexpr size_t kMaxStatusSize = 1 << 20;
std::optional<TaskStatus> ParseStatus(absl::string_view text);

struct Mount {
  int id = 0;
  uint64_t device = 0;
  std::string point;
  std::string type;

  // Whether it answers without a server's help.
  bool IsLocal() const;
};
std::vector<Mount> ParseMounts(absl::string_view mountinfo);

// Fills in the cgroup, the Slurm job and the pod.
inline constexpr size_t kMaxCgroupTableSize = 1 << 16;
void AddCgroupLabels(absl::string_view table, JobLabels& labels);

}  // namespace torchbpf
