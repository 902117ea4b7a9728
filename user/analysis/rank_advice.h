// Why ranks have come to different calls. Each gives nothing where there is no evidence.
#pragma once

#include <vector>

#include "analysis/cause.h"
#include "analysis/inspection_index.h"

namespace torchbpf {

// For a mismatch, or a cycle of ranks.
Advice ForDifferentPaths(const InspectionIndex& job, const Cause& cause);

// Those that the waiters need, and that have destroyed or aborted the group. Sorted.
std::vector<int> RanksThatLeft(const InspectionIndex& job, const Cause& cause);

// For a stall behind a rank that is at rest.
Advice ForLateRank(const InspectionIndex& job, const Cause& cause);

}  // namespace torchbpf
