// What a process's launcher has told it. That is all there is to know of a rank until it joins its group.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtimes/scene.h"

namespace torchbpf {

struct Launch {
  std::optional<int> rank;
  std::optional<int> world_size;
  std::string store;
  bool by_spawn = false;          // torch.multiprocessing's, all of whose children are ranks of one job.
  std::optional<int> first_here;  // With torchrun: its ranks on this host.
  int count_here = 0;
};

// From a few variables of its present environment, and from its outermost Python frames.
Launch LaunchOf(ProcessView& process);

// A Python process whose first environment says so. It may not have come to importing PyTorch.
bool WasLaunchedAsRank(int pid);

// From its cgroup, or else from its first environment. Empty if it is in none.
std::string SlurmJobOf(int pid);

// Processes that are not watched, and that were started as other ranks of the same job as `rank`.
std::vector<int> PeersByLaunch(Scene& scene, ProcessView& rank);

}  // namespace torchbpf
