#pragma once

#include <vector>

#include "cluster/job_names.h"

namespace torchbpf {

// A host on which no rank has joined does not know of the job. Where others wait for a rank to join, and just one
// process was launched as that rank, this makes it so in its own snapshot.
void AddUnjoinedRanks(std::vector<Snapshot>& snapshots, JobNames& names);

}  // namespace torchbpf
