// Which waits and tasks are reason enough for a stall.
#pragma once

#include <vector>

#include "analysis/job_graph.h"

namespace torchbpf {

// The thread has waited past the threshold for something that it is owed, or has spent that long in one task.
bool IsOverdue(const InspectionIndex& job, int index);

// Among the threads that `explained` leaves out.
std::vector<int> FindStallStarts(const JobGraph& graph, const std::vector<bool>& explained);

}  // namespace torchbpf
