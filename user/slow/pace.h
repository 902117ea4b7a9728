// Where the time of a job goes, whether or not any of it is lost: by rank, by phase, by line and by stack.
#pragma once

#include "slow/findings.h"

namespace torchbpf {

Pace PaceOf(const std::vector<std::vector<RankTime>>& worlds, const FindingWriter& writer);

}  // namespace torchbpf
