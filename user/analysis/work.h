// A wait behind work that gets somewhere is not yet a stall.
#pragma once

#include <vector>

#include "analysis/describe.h"
#include "analysis/job_graph.h"

namespace torchbpf {

// Takes the culprits that get somewhere out of the stalls, and removes the stalls that have no other. For each of
// those, returns a line that says who waits behind what work.
std::vector<AdviceLine> ExcuseWork(const JobGraph& graph, Describer& describer, std::vector<Cause>& stalls);

}  // namespace torchbpf
