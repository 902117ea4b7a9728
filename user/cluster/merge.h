// Makes one snapshot out of those of many hosts. docs/design.md has the rules.
#pragma once

#include <vector>

#include "torchbpf/snapshot.h"

namespace torchbpf {

// There must be at least one. Their order does not matter. The result is for judging, and not for saving.
Snapshot Merge(std::vector<Snapshot> snapshots, Nanos threshold);

}  // namespace torchbpf
