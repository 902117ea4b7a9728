// Waits that are past the threshold, and whose chains end at a live thread.
#pragma once

#include <vector>

#include "analysis/cause.h"
#include "analysis/job_graph.h"

namespace torchbpf {

// Among the threads that `explained` leaves out.
std::vector<Cause> FindStalls(const JobGraph& graph, const std::vector<bool>& explained);

}  // namespace torchbpf
