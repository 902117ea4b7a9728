#pragma once

#include <vector>

#include "torchbpf/snapshot.h"

namespace torchbpf {

// The indices of the snapshots that show the same job as the one at `index`, which comes first.
std::vector<int> SnapshotsOfOneJob(std::vector<Snapshot> snapshots, int index);

}  // namespace torchbpf
