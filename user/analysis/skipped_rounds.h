// What shows that a rank has skipped or added something in an earlier round, and has gone on from there.
#pragma once

#include <optional>
#include <vector>

#include "analysis/rank_paths.h"
#include "rules/rules.h"

namespace torchbpf {

struct UnevenLoop {
  const Branch* loop = nullptr;  // As the first side has it.
  Reason reason;
};

// The innermost loop that several ranks are in, each at another item.
std::optional<UnevenLoop> LoopInDifferentRounds(const LookIndex& job, const RankPaths& paths);

// The tests of the user's that a side has passed in this round of the loop, and whose other way leaves out its call.
std::vector<Reason> WaysToSkip(const LookIndex& job, const Side& side, const Branch& loop);

struct EarlierBranch {
  Reason reason;
  std::vector<std::string> uses;
  bool leaves = false;  // It is a handler, or ends its call or its round early.
};

// Those that some ranks show signs of having taken, and others not. Tests of the rank's number are left out.
std::vector<EarlierBranch> EarlierBranches(const LookIndex& job, const RankPaths& paths, const Rules& rules);

}  // namespace torchbpf
