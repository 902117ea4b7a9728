#pragma once

#include <vector>

#include "torchbpf/finding.h"

namespace torchbpf {

// A finding before it is put into words. Threads are indices into the Job.
struct Cause {
  FindingKind kind = FindingKind::kStall;
  std::vector<int> culprits;
  std::vector<Party> gone;
  std::vector<int> evidence;  // The threads whose waits make the case.
  bool by_network = false;    // The ranks' calls agree, which leaves the network or a GPU, and no culprits.
  std::vector<int> waiters;   // Nearest to the culprits first.
};

}  // namespace torchbpf
