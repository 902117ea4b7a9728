// Where the ranks' calls agree: which link or which GPU holds them up.
#pragma once

#include <string>
#include <vector>

#include "analysis/inspection_index.h"

namespace torchbpf {

// Both are empty if the evidence names nobody.
struct FaultLocation {
  std::vector<std::pair<int, int>> links;  // The pids of a sender and a receiver.
  std::vector<int> pids;                   // The GPU of one of these is stuck.
  std::vector<std::string> why;
};

// `threads` wait in operations that all ranks have issued, and `unfinished` are the pids of those in the oldest.
// Unless their calls are known to agree, a rank may be the last only because it expects more than it is sent.
FaultLocation LocateFault(const InspectionIndex& job, const std::vector<int>& threads,
                          const std::vector<int>& unfinished, bool calls_agree);

// Whether the line of the host's log, or the like, is about the GPU of that process.
bool IsAboutGpuOf(const InspectionIndex& job, const HostEvent& event, int pid);

}  // namespace torchbpf
