// Snapshots are not taken at one instant. A rank that has moved on since its own must not be judged by it.
#pragma once

#include <set>
#include <vector>

#include "cluster/job_names.h"

namespace torchbpf {

// Each is a snapshot's index and a pid in it.
std::vector<std::pair<int, int>> OutdatedRanks(const std::vector<Snapshot>& snapshots, const JobNames& names,
                                               const FarEnds& far_ends);

// Makes those ranks of a merged look unseen, so that they neither wait nor are blamed, and says so.
void SetAside(const std::set<int>& pids, Nanos threshold, Look& look);

}  // namespace torchbpf
