// Ranks that wait in operations which cannot match.
#pragma once

#include <vector>

#include "analysis/cause.h"
#include "analysis/look_index.h"

namespace torchbpf {

std::vector<Cause> FindMismatches(const LookIndex& job);

// The ranks' last operations up to the one that `wait` is for and a little beyond, with like ranks folded.
std::vector<RankHistory> HistoriesAround(const LookIndex& job, const GroupWait& wait);

}  // namespace torchbpf
