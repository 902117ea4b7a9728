// The files /proc/TID/stat and /proc/TID/syscall, parsed.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "absl/strings/string_view.h"
#include "torchbpf/records.h"
#include "torchbpf/snapshot.h"

namespace torchbpf {

std::string TaskPath(int pid, int tid, absl::string_view entry);

// Empty if the thread has gone, or the file is refused.
std::string ReadTaskFile(int pid, int tid, absl::string_view entry);

struct TaskStat {
  std::string name;
  char state = 0;
  int parent_pid = 0;
  bool exiting = false;
  bool forked = false;   // It has not called exec since.
  Nanos cpu_ns = 0;      // In whole ticks.
  Nanos since_boot = 0;  // When it started.
  uint64_t image = 0;    // Changes with an exec. 0 once its memory has gone.
  int cpu = 0;
  int exit_code = 0;
};
std::optional<TaskStat> ParseStat(absl::string_view text);

// Where a thread that is off the CPU left its own code. Only the arguments, REG_SP and REG_IP are known.
struct BlockedCall {
  int64_t syscall = -1;
  user_registers registers{};
};
// Nothing for a thread that can run.
std::optional<BlockedCall> ParseSyscall(absl::string_view text);

}  // namespace torchbpf
