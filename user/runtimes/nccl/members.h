// A rank's part in an NCCL group, from the best source that there is. Each of these fills in `group.member`, and adds
// to the queue of the process.
#pragma once

#include <vector>

#include "runtimes/c10d/flight_recorder.h"
#include "runtimes/cuda/gpu_use.h"
#include "runtimes/nccl/call_log.h"
#include "runtimes/nccl/process_groups.h"

namespace torchbpf::nccl {

// An operation with its place in the order of the process's operations, which holds only within one source.
struct Ordered {
  int64_t order = 0;
  LocalQueued local;
};

// With no member yet.
LocalGroup ViewOf(const ProcessGroup& group);

// `trusted` says that the watchdog runs, so that what it has not marked as finished is not.
void FromRecorder(const std::vector<Recorded>& entries, Nanos wall_time, bool trusted, LocalGroup& group,
                  std::vector<Ordered>& queue);
void FromWorkList(const WorkList& works, Nanos now, bool trusted, LocalGroup& group, std::vector<Ordered>& queue);

// Launch counts and probes, neither of which tells what has finished.
void FromCommunicator(const LiveCommunicator& communicator, const CallLog& log, bool entering, LocalGroup& group,
                      std::vector<Ordered>& queue);

// Adds the sizes and the roots that PyTorch's records lack.
void AddDetails(const LiveCommunicator& communicator, const CallLog& log, LocalGroup& group);

}  // namespace torchbpf::nccl
