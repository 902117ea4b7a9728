// Turns the dumps of a job into ranks of a snapshot, so that the one analysis judges them.
#pragma once

#include <vector>

#include "absl/status/status.h"
#include "dumps/dump_file.h"

namespace torchbpf {

// `snapshot` has no inspections if there are only dumps. Otherwise they fill in the ranks that it lacks, if they are of
// the same job, which `started` then. Fails if two dumps of one rank differ.
absl::Status AddDumps(std::vector<RankDump> dumps, int64_t started, Snapshot& snapshot);

}  // namespace torchbpf
