// Works out which of the jobs that the snapshots show are parts of one.
#pragma once

#include <map>
#include <vector>

#include "cluster/connection_ends.h"
#include "torchbpf/snapshot.h"

namespace torchbpf {

// For each snapshot, from its own name for each job of its last inspection to one that holds across all of them.
using JobNames = std::vector<std::map<StoreId, StoreId>>;

// Where there is a choice, snapshots that lie near each other in the list are taken to belong together.
JobNames NameJobs(const std::vector<Snapshot>& snapshots, const ConnectionEnds& all_ends);

}  // namespace torchbpf
