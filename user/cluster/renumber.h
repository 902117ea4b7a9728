#pragma once

#include <vector>

#include "torchbpf/snapshot.h"

namespace torchbpf {

// Gives each pid and tid of each snapshot a number of its own, as those of two hosts may be equal. 0 stays 0.
// Each snapshot must have two inspections.
Origins Renumber(std::vector<Snapshot>& snapshots);

}  // namespace torchbpf
