// Ranks that are in one loop, and have not gone round it equally often.
#pragma once

#include <optional>
#include <vector>

#include "analysis/rank_paths.h"

namespace torchbpf {

struct UnevenLoop {
  const Branch* loop = nullptr;  // As the first side has it.
  Reason reason;
  std::vector<int64_t> items;  // For each of the reason's values. If only what is left is known, they are negative.

  bool IsAhead(int rank) const;
  // The constant by which a value exceeds the position on every rank, if there is one.
  std::optional<int64_t> OffsetOf(const std::vector<ValueOnRanks>& values) const;
};

// The innermost loop that several ranks are in, each at another item.
std::optional<UnevenLoop> LoopInDifferentRounds(const InspectionIndex& job, const RankPaths& paths);

}  // namespace torchbpf
