// Works out which of the jobs that the snapshots show are parts of one.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "cluster/far_ends.h"
#include "torchbpf/snapshot.h"

namespace torchbpf {

// For each snapshot, from its own name for each job of its last look to one that holds across all of them.
using JobNames = std::vector<std::map<std::string, std::string>>;

// Where there is a choice, snapshots that lie near each other in the list are taken to belong together.
JobNames NameJobs(const std::vector<Snapshot>& snapshots, const FarEnds& far_ends);

// Whether two names could stand for one store. Its own host may know it by another address than the rest.
bool MayBeOneStore(absl::string_view left, absl::string_view right);

}  // namespace torchbpf
