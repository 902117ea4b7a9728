#pragma once

#include <vector>

#include "torchbpf/profile.h"

namespace torchbpf {

// One for each thread of the look, in order, with no time yet.
std::vector<Sample> SamplesOf(const Look& look);

// Each thread's present wait, as wide as it is old. With `wall`, also running threads, for as long as they have been
// on their lines.
Profile ProfileOf(const Snapshot& snapshot, bool wall);

inline constexpr const char* kAwaitsCpu = "a CPU";

}  // namespace torchbpf
