// Ranks that are in one loop, and have not gone round it equally often.
#pragma once

#include <optional>

#include "analysis/rank_paths.h"

namespace torchbpf {

struct UnevenLoop {
  const Branch* loop = nullptr;  // As the first side has it.
  Reason reason;
};

// The innermost loop that several ranks are in, each at another item.
std::optional<UnevenLoop> LoopInDifferentRounds(const LookIndex& job, const RankPaths& paths);

}  // namespace torchbpf
