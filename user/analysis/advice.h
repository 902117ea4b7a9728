// What to try next. The runtimes supply what is particular to a resource; this adds what follows from the verdict.
#pragma once

#include <string>
#include <vector>

#include "analysis/cause.h"
#include "analysis/job.h"

namespace torchbpf {

std::vector<std::string> AdviceFor(const Job& job, const Cause& cause, Activity activity);

}  // namespace torchbpf
