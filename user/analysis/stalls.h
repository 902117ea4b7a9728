// Waits that are past the threshold, and whose chains end at a live thread.
#pragma once

#include <vector>

#include "analysis/cause.h"
#include "analysis/dependencies.h"
#include "analysis/look_index.h"
#include "analysis/wait_chains.h"

namespace torchbpf {

// Among the threads that `explained` leaves out.
std::vector<Cause> FindStalls(const LookIndex& job, const WaitChains& chains, const Dependencies& dependencies,
                              const std::vector<bool>& explained);

}  // namespace torchbpf
