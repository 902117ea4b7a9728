// A group's timeout may end a job before any of its waits has reached the threshold.
#pragma once

#include <set>
#include <vector>

#include "torchbpf/finding.h"

namespace torchbpf {

// What these processes are to be judged by: `threshold`, or less if one of their waits is about to time out.
Nanos ThresholdFor(const Inspection& inspection, const std::set<int>& pids, Nanos threshold);

// When the next wait will be about to. kNever if each reaches the threshold first.
Nanos NextTimeout(const Inspection& inspection, Nanos threshold);

// Adds those of the waits that are about to, unless they are part of one already. `history` has at least two
// inspections.
void AddFindingsBeforeTimeouts(const Snapshot& history, std::vector<Finding>& findings);

}  // namespace torchbpf
