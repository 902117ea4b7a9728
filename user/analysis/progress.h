// Whether the job moves. This is judged apart from the findings, as the list of known waits will never be complete.
#pragma once

#include <vector>

#include "analysis/describe.h"
#include "analysis/job_graph.h"

namespace torchbpf {

// Fills in the report's `progress`, `jobs` and `processes`. Its findings have to be there already.
void JudgeProgress(const JobGraph& graph, Describer& describer, Report& report);

}  // namespace torchbpf
