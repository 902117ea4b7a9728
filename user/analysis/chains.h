// Chains of waits that end at a live thread: stalls, and who queues up behind any finding.
#pragma once

#include <vector>

#include "analysis/cause.h"
#include "analysis/job.h"
#include "analysis/wait_graph.h"

namespace torchbpf {

class Chains {
 public:
  explicit Chains(const Job& job);

  // Adds all who are held up by the cause's threads to its waiters, and takes the culprits out of them.
  void AddWaiters(Cause& cause) const;

  // Among the threads that `explained` leaves out.
  std::vector<Cause> FindStalls(const std::vector<bool>& explained) const;

 private:
  std::vector<int> ProvidersOf(int resource) const;
  int AgentOf(int pid) const;
  bool Starts(int index) const;
  bool WaitsForItsGroup(int index) const;
  Edges LastingLinks() const;
  int WeakestLink(const std::vector<int>& loop) const;

  const Job& job_;
  Edges providers_;  // For each resource, the threads that a chain goes on to.
  Edges waiters_;    // For each resource.
  Edges provides_;   // For each thread, resources.
};

}  // namespace torchbpf
