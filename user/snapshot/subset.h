// Cuts an inspection down to some of its processes.
#pragma once

#include <map>
#include <set>
#include <vector>

#include "torchbpf/snapshot.h"

namespace torchbpf {

// Nothing of the other processes is left. Where one of them holds something up, it stands as an unwatched process.
Inspection Subset(const Inspection& inspection, const std::set<int>& pids);

// Likewise, without the inspections that are left with no threads.
Snapshot Subset(const Snapshot& snapshot, const std::set<int>& pids);

struct JobTies {
  std::vector<std::pair<int, int>> known;  // Pids that earlier inspections have shown to belong together.
  bool only_met = false;                   // A rank that has yet to join its group may turn out to be another job's.
};

// The processes of each job: those of one user that descend from one another, or are ranks of one world. Oldest first.
std::vector<std::vector<const Process*>> JobsIn(const Inspection& inspection, const JobTies& more = {});

}  // namespace torchbpf
