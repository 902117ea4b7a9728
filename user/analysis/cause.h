#pragma once

#include <vector>

#include "torchbpf/finding.h"

namespace torchbpf {

// What ranks that wait to join a job disagree on.
enum class Disagreement { kNone, kRank, kSize, kSizeLaunched, kStore, kId };

// A finding before it is put into words. Threads are indices into the InspectionIndex.
struct Cause {
  FindingKind kind = FindingKind::kStall;
  std::vector<int> culprits;
  std::vector<Party> gone;
  std::vector<int> evidence;  // The threads whose waits make the case.
  bool by_network = false;    // The ranks' calls agree, which leaves the network or a GPU, and no culprits.
  std::vector<int> waiters;   // Nearest to the culprits first.
  Disagreement disagreement = Disagreement::kNone;
};

}  // namespace torchbpf
