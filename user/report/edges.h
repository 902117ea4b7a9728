// Who needs whom among the entries of one finding: what the JSON lists and the pictures draw.
#pragma once

#include <optional>
#include <vector>

#include "torchbpf/finding.h"

namespace torchbpf {

// All that wait in one way for the same entries share one, so a collective of n ranks takes n places and not n * n.
struct WaitEdge {
  std::vector<const Entry*> from;
  std::vector<const Entry*> to;  // Only those that the finding has.
  OpenEnum<WaitKind> kind;
  std::optional<bool> needs_all;  // Empty where that is not known.
  // Otherwise they need no entry in particular, as in a mismatch, and `to` has the culprits that hold them up.
  bool direct = true;
};

// They point into the finding.
std::vector<WaitEdge> EdgesOf(const Finding& finding);

}  // namespace torchbpf
