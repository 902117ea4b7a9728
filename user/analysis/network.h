// What a finding says of connections between hosts.
#pragma once

#include <string>

#include "analysis/cause.h"
#include "analysis/inspection_index.h"

namespace torchbpf {

inline bool IsBroken(const Connection& connection) {
  return connection.unanswered && connection.use != Connection::Use::kOther;
}

// A broken link can hold up several groups of a job that have no rank in common. That is one cause.
std::vector<Cause> JoinBrokenLinks(const InspectionIndex& job, std::vector<Cause> stalls);

// For a finding in which the ranks' calls agree: the links between the pids of `undelivered`, which NCCL's counters
// show, and the TCP connections of its ranks that are not answered. It leaves the finding alone if there are neither.
void AddBrokenLinks(const InspectionIndex& job, const std::vector<std::pair<int, int>>& undelivered, Finding& finding);

}  // namespace torchbpf
