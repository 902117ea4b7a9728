// Deadlocks and abandoned waits: what can never proceed.
#pragma once

#include <vector>

#include "analysis/cause.h"
#include "analysis/job_graph.h"

namespace torchbpf {

std::vector<Cause> FindDeadlocks(const JobGraph& graph);

}  // namespace torchbpf
