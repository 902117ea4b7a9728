// What to try next. The runtimes supply what is particular to a resource; this adds what follows from the verdict.
#pragma once

#include <vector>

#include "analysis/cause.h"
#include "analysis/inspection_index.h"

namespace torchbpf {

bool IsShuttingDown(const Thread& thread);

std::vector<AdviceLine> AdviceFor(const InspectionIndex& job, const Cause& cause, Activity activity);

}  // namespace torchbpf
