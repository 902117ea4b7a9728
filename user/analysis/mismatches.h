// Ranks that wait in operations which cannot match.
#pragma once

#include <string>
#include <vector>

#include "analysis/cause.h"
#include "analysis/inspection_index.h"

namespace torchbpf {

std::vector<Cause> FindMismatches(const InspectionIndex& job);

// For a thread that waits in a mismatch: its wait, but at the collective where the ranks first differ.
GroupWait WhereRanksDiffer(const InspectionIndex& job, int index);

// "barrier #6 against all_reduce #6", with the odd ranks' call first. Empty if the record does not show both.
std::string ContrastCalls(const InspectionIndex& job, const GroupWait& wait);

// The ranks' last operations up to the one that `wait` is for and a little beyond, with like ranks folded.
std::vector<RankHistory> HistoriesAround(const InspectionIndex& job, const GroupWait& wait);

}  // namespace torchbpf
