#pragma once

#include <utility>
#include <vector>

#include "torchbpf/snapshot.h"

namespace torchbpf {

// Gives each pid and tid of each snapshot a number of its own, as those of two hosts may be equal. 0 stays 0. That goes
// for `pids` too, each of which has the index of its snapshot first. Each snapshot must have two inspections.
Origins Renumber(std::vector<Snapshot>& snapshots, std::vector<std::pair<int, int>>& pids);

}  // namespace torchbpf
