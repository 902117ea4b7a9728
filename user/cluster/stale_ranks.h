// Snapshots are not taken at one instant. A rank that has moved on since its own must not be judged by it.
#pragma once

#include <set>
#include <vector>

#include "cluster/job_names.h"

namespace torchbpf {

// Each is a snapshot's index and a pid in it.
std::vector<std::pair<int, int>> FindStaleRanks(const std::vector<Snapshot>& snapshots, const JobNames& names,
                                                const ConnectionEnds& all_ends, Nanos threshold);

// Makes those ranks of a merged inspection unseen, so that they neither wait nor are blamed, and says so.
void IgnoreStaleRanks(const std::set<int>& pids, Nanos threshold, Inspection& inspection);

}  // namespace torchbpf
