// How many steps a rank took while it was recorded.
#pragma once

#include <optional>

#include "slow/rank_time.h"

namespace torchbpf {

// Its backward passes, leaving out those that run inside another. Nothing if they cannot be counted.
std::optional<int64_t> StepsOf(const RankTime& rank);

}  // namespace torchbpf
