// Which of the host's jobs stand still.
#pragma once

#include <map>
#include <string>

#include "daemon/jobs.h"

namespace torchbpf {

// For how long nothing has moved, by the id of each job that is past the threshold with no finding. A job that is
// stopped or frozen is left out, and so is one with ranks on other hosts, of which ProgressTracker takes care.
std::map<std::string, Nanos> StillJobs(const Snapshot& history, const Jobs& jobs);

}  // namespace torchbpf
