// What /proc tells of a process.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "base/files.h"
#include "process/memory.h"

namespace torchbpf {

std::string ProcPath(int pid, absl::string_view entry);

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
absl::StatusOr<std::vector<Mapping>> ReadMappings(int tid);
bool UsesTorchOrNccl(int pid);

// The numbers on a line such as "Uid:" of /proc/PID/status or of an fdinfo file.
std::vector<int64_t> NumbersOnLine(absl::string_view text, absl::string_view label);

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
std::optional<TaskStatus> ReadStatus(int tid);

}  // namespace torchbpf
