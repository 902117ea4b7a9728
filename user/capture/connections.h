// The ends of the job's TCP connections to other hosts, by which snapshots are joined.
#pragma once

#include <vector>

#include "target/job_view.h"

namespace torchbpf {

std::vector<Connection> ListConnections(const JobView& job, const std::vector<Rank>& ranks);

}  // namespace torchbpf
