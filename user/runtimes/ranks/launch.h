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
  bool by_spawn = false;  // torch.multiprocessing's, all of whose children are ranks of one job.
};

// From a few variables of its present environment, and from its outermost Python frames.
Launch LaunchOf(ProcessView& process);

// Processes that are not watched, and that were started as other ranks of the same job as `rank`.
std::vector<int> PeersByLaunch(Scene& scene, ProcessView& rank);

}  // namespace torchbpf
