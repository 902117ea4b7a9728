// A ProcessGroupNCCL, found on the stack of its watchdog or of a thread that is making its communicator. That passes
// over the stale copies in a forked child.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtimes/nccl/communicators.h"

namespace torchbpf::nccl {

struct ProcessGroup {
  Address address = 0;
  std::string name;
  StoreId store;
  int rank = 0;
  int size = 0;
};

bool IsWatchdog(const ThreadView& thread);

// Nothing if the thread's frames hold none that is laid out as we know it.
std::optional<ProcessGroup> ProcessGroupOf(const ThreadView& thread);

// Its own first, then those that it has made for sends and receives.
std::vector<LiveCommunicator> CommunicatorsOf(const ProcessView& process, const ProcessGroup& group);

struct Work {
  Operation operation;
  Nanos started_ns = 0;  // Monotonic. 0 if unknown, as `timeout_ns` is.
  Nanos timeout_ns = 0;
};
struct WorkList {
  int64_t issued = 0;
  std::vector<Work> unfinished;
};

// What the watchdog has yet to see the end of, in versions up to 2.15. Later ones have the Flight Recorder on.
std::optional<WorkList> ReadWorkList(const ProcessView& process, const ProcessGroup& group, Nanos now);

}  // namespace torchbpf::nccl
