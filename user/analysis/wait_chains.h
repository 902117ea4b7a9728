// Who waits behind whom, where a chain of waits can be followed without guessing.
#pragma once

#include <vector>

#include "analysis/cause.h"
#include "analysis/look_index.h"
#include "analysis/wait_graph.h"

namespace torchbpf {

class WaitChains {
 public:
  explicit WaitChains(const LookIndex& job);

  // Adds all who are held up by the cause's threads to its waiters, and takes the culprits out of them.
  void AddWaiters(Cause& cause) const;

  // Its nodes are the threads, and then the resources. Only waits that have lasted are links.
  Edges LastingLinks() const;

 private:
  std::vector<int> CandidatesOf(int resource) const;
  int RepresentativeOf(int pid) const;
  std::vector<int> LikelyCandidates(std::vector<int> candidates, bool must_end) const;

  const LookIndex& job_;
  Edges candidates_;  // For each resource, the threads that could release it.
  Edges providers_;   // For each resource, the threads that a chain goes on to.
  Edges waiters_;     // For each resource.
  Edges provides_;    // For each thread, resources.
};

}  // namespace torchbpf
