// Copies the stacks of running threads with perf events alone, which many hosts allow for one's own processes.
#pragma once

#include <map>
#include <vector>

#include "target/target.h"

namespace torchbpf {

bool MayUsePerfEvents();

// Waits up to `patience` for each few threads. One that falls asleep, or does not run its own code in that time, has no
// entry.
std::map<int, StackCopy> CopyStacksByPerf(const std::vector<int>& tids, Nanos patience);

}  // namespace torchbpf
