// What the record of a group's collectives tells of a finding.
#pragma once

#include <vector>

#include "analysis/cause.h"
#include "analysis/inspection_index.h"

namespace torchbpf {

// For each of at most two groups in which ranks wait: the first collective that they did not issue alike, or how many
// they did. Nothing where the summary and the rows say as much.
std::vector<Reason> HistoryReasons(const InspectionIndex& job, const Cause& cause);

}  // namespace torchbpf
