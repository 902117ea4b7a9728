#pragma once

#include <vector>

#include "torchbpf/snapshot.h"

namespace torchbpf {

// Where several snapshots show one job of one host, leaves it in the one that has most of its ranks, or else in the
// newest. A snapshot of which nothing is left is removed.
void DropDuplicateJobs(std::vector<Snapshot>& snapshots);

}  // namespace torchbpf
