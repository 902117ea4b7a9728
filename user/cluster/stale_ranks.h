// Snapshots are not taken at one instant. A rank that has moved on since its own must not be judged by it.
#pragma once

#include <set>
#include <vector>

#include "cluster/connection_ends.h"

namespace torchbpf {

// The pids of such ranks, by their connections. The snapshots have been renumbered.
std::set<int> StaleByBytes(const std::vector<Snapshot>& snapshots, const ConnectionEnds& all_ends, Nanos threshold);

// The same by their collectives, in a merged inspection.
std::set<int> StaleByCounts(const Inspection& inspection);

// Makes those ranks of a merged inspection unseen, so that they neither wait nor are blamed, and says so.
void IgnoreStaleRanks(const std::set<int>& pids, Nanos threshold, Inspection& inspection);

}  // namespace torchbpf
