// Deadlocks and abandoned waits: what can never proceed.
#pragma once

#include <vector>

#include "analysis/cause.h"
#include "analysis/job.h"

namespace torchbpf {

std::vector<Cause> FindDeadEnds(const Job& job);

}  // namespace torchbpf
