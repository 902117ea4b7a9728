// Ranks that wait in operations which cannot match.
#pragma once

#include <vector>

#include "analysis/cause.h"
#include "analysis/job.h"

namespace torchbpf {

std::vector<Cause> FindMismatches(const Job& job);

// The ranks' last operations up to the one that `wait` is for and a little beyond, with like ranks folded.
std::vector<RankHistory> HistoriesAround(const Job& job, const GroupWait& wait);

}  // namespace torchbpf
