// An inspection also has the ranks that were started beside the watched processes, as by srun with a task for each GPU.
// This tells the two apart.
#pragma once

#include <map>
#include <set>
#include <vector>

#include "torchbpf/snapshot.h"

namespace torchbpf {

class OwnProcesses {
 public:
  // With `adopts`, the parent of the roots gets their orphans, so its other children count too.
  OwnProcesses(std::vector<int> roots, bool adopts) : roots_(std::move(roots)), adopts_(adopts) {}

  // For each inspection.
  void Update(const Inspection& inspection);

  // The pids of its ranks, joined or not.
  const std::set<int>& own_ranks() const { return own_ranks_; }
  const std::set<int>& other_ranks() const { return other_ranks_; }

 private:
  std::vector<int> roots_;  // Until the first inspection.
  bool adopts_;
  int adopter_ = 0;
  std::map<int, Nanos> starts_;  // By pid.
  std::set<int> own_ranks_;
  std::set<int> other_ranks_;
};

// Those of its live ranks, and of the processes that were started as one.
std::set<int> PidsOfRanks(const Inspection& inspection);

}  // namespace torchbpf
