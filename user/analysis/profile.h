#pragma once

#include <vector>

#include "rules/user_code.h"
#include "torchbpf/profile.h"

namespace torchbpf {

// One for each thread of the inspection, in order, with no time yet.
std::vector<Sample> SamplesOf(const Inspection& inspection);

// Whether it is a launcher, or a helper process between two jobs, such as a DataLoader worker.
bool ServesOthers(const Sample& sample);

// Each thread's present wait, as wide as it is old. With `wall`, also running threads, for as long as they have been
// on their lines.
Profile ProfileOf(const Snapshot& snapshot, bool wall, const UserCode& user_code = {});

inline constexpr const char* kAwaitsCpu = "a CPU";

}  // namespace torchbpf
