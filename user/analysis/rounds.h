// Ranks that are in one loop, and have not gone round it equally often.
#pragma once

#include <optional>
#include <vector>

#include "analysis/rank_paths.h"

namespace torchbpf {

struct UnevenLoop {
  const Branch* loop = nullptr;  // As the first side has it.
  Reason reason;
  std::vector<int> ahead;  // The ranks that have come furthest, in order.
};

// The innermost loop that several ranks are in, each at another item.
std::optional<UnevenLoop> LoopInDifferentRounds(const LookIndex& job, const RankPaths& paths);

// Whether a value is just the loop's position again, counted from 0 or from 1.
bool CountsItems(const Reason& value, const Reason& loop);

}  // namespace torchbpf
