// Tests that ranks may have passed differently some time ago. A rank that skips a collective goes on, and the job hangs
// only where the calls no longer fit.
#pragma once

#include <map>
#include <vector>

#include "analysis/value_differences.h"

namespace torchbpf {

struct PastDecision {
  Reason reason;
  Named named;
  bool changes_calls = false;  // It decides on a collective, is a handler, or ends its call or its round early.
  bool leaves = false;         // It does the last of those.
};

class PastDecisions {
 public:
  PastDecisions(const InspectionIndex& job, const RankPaths& paths, const ValueDifferences& values);

  // Those that some ranks show signs of having taken, and others not.
  std::vector<PastDecision> TakenBySome() const;

  // Those that decide on a collective, and that nothing shows to be the same on all ranks. The likeliest come first.
  std::vector<PastDecision> Possible() const;

 private:
  using Sites = std::map<std::string, int>;  // How much it counts to decide on a line, such as "train.py:34".
  struct Ways {
    bool leaves = false;
    std::vector<int> ran;
    std::vector<int> no_sign;
  };
  struct Compared {
    const Decision* decision = nullptr;  // As the rank has it that tells the most.
    std::map<int, Ways> arms;            // By line.
  };

  Named NamedBy(const Decision& decision) const;
  bool AreAllUnder(const Decision& decision) const;
  int ScoreOf(const Compared& compared, const Sites& sites) const;
  Sites DisputedSites() const;

  const InspectionIndex& job_;
  const RankPaths& paths_;
  const ValueDifferences& values_;
  std::map<std::tuple<absl::string_view, int, absl::string_view>, Compared> decisions_;  // By file, line and function.
};

}  // namespace torchbpf
