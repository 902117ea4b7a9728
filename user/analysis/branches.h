// The tests and loops that only some ranks are in.
#pragma once

#include <vector>

#include "absl/strings/match.h"
#include "analysis/value_differences.h"

namespace torchbpf {

// The place of a test, as a report gives one.
Frame FrameOf(const Branch& branch, const Side& side);

// Whether the way from a test to that line is into its body.
bool LeadsIntoBody(absl::string_view source, int line, int next_line);

// As `if step % 10 == 0:` is. It comes out differently for ranks that are in different rounds, and so follows from
// that.
inline bool IsPeriodic(absl::string_view source) { return absl::StrContains(source, '%'); }

// A test or a loop that some ranks are in, and others are not.
struct OwnBranch {
  const Branch* branch = nullptr;
  const Side* side = nullptr;  // One that is in it.
  Named named;
  std::vector<int> in;
  std::vector<int> out;
  bool shown = false;  // There is evidence that it has come out differently for them.
  bool alone = false;  // No other lies between them in a call that they share.

  bool IsLoop() const { return branch->kind == BranchKind::kLoop; }
  // The ranks are in its body, and have not just got past it.
  bool IsAround() const {
    return branch->kind != BranchKind::kTest || LeadsIntoBody(branch->source, branch->line, branch->next_line);
  }
  Reason InWords() const;
};

// The most likely first, and at most two.
std::vector<OwnBranch> BranchesOfSomeRanks(const InspectionIndex& job, const Cause& cause, const RankPaths& paths,
                                           const ValueDifferences& values);

}  // namespace torchbpf
