// Which of the host's jobs get a standstill, going by the analysis's report on the latest inspection.
#pragma once

#include <map>
#include <string>

#include "daemon/jobs.h"
#include "torchbpf/finding.h"

namespace torchbpf {

// For how long nothing has moved, by the id of each job that is past the threshold with no finding. A job that is
// stopped or frozen is left out, and so is one with ranks on other hosts, of which ProgressTracker takes care.
std::map<std::string, Nanos> StillJobs(const Inspection& inspection, const Report& report, const Jobs& jobs);

}  // namespace torchbpf
