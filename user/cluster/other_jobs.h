// A folder can hold the snapshots of several runs, and the latest incidents of two hosts need not be of one job.
#pragma once

#include <vector>

#include "torchbpf/snapshot.h"

namespace torchbpf {

// When its oldest process started, in seconds of its host's wall clock.
int64_t StartOfJob(const Snapshot& snapshot);

struct LeftOut {
  size_t snapshot = 0;
  const char* why = "";   // Completes "it is ...".
  bool doubtful = false;  // A clock that is far off would look the same, and no other gap would then tell of it.
};

// Those that do not belong in one verdict with the newest. A connection between two overrules their clocks.
std::vector<LeftOut> FindOtherJobs(const std::vector<Snapshot>& snapshots);

}  // namespace torchbpf
