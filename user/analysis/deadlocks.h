// Deadlocks and abandoned waits: what can never proceed.
#pragma once

#include <vector>

#include "analysis/cause.h"
#include "analysis/look_index.h"

namespace torchbpf {

std::vector<Cause> FindDeadlocks(const LookIndex& job);

}  // namespace torchbpf
