// Why the ranks of a finding have come to different calls, from a comparison of their frames.
#pragma once

#include <vector>

#include "analysis/cause.h"
#include "analysis/inspection_index.h"
#include "rules/rules.h"

namespace torchbpf {

struct Divergence {
  std::vector<Reason> reasons;  // The most telling first.
  Advice advice;                // Empty unless one of them is known to be the cause.
  std::vector<int> in_branch;   // The ranks that are in a branch which has sent them away from the others.
};

Divergence DivergenceOf(const InspectionIndex& job, const Cause& cause, const Rules& rules);

}  // namespace torchbpf
