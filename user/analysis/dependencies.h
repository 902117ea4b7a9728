// What lies behind each wait, counting every possible provider. WaitChains keeps only the links that are sure enough
// to place blame. These are for the opposite question: whether something could excuse a wait.
#pragma once

#include <functional>
#include <vector>

#include "analysis/look_index.h"
#include "analysis/wait_graph.h"

namespace torchbpf {

class Dependencies {
 public:
  explicit Dependencies(const LookIndex& job);

  // For each thread: whether it, or one that it depends on, passes the test.
  std::vector<bool> LeadTo(const std::function<bool(int index)>& test) const;

  // For each thread: whether new work could reach it, or one that it depends on, from a socket or a terminal.
  std::vector<bool> LeadToInput() const;

  // The main threads, those that work for their processes, and all that these depend on. No heartbeats or monitors.
  std::vector<int> Foreground() const;

  // For each thread: whether it is a main thread, or a wait that has lasted leads to it from one of those or of `from`.
  std::vector<bool> Demanded(std::vector<int> from) const;

  // Whether a wait that has to end by its kind is one for new work: a follower's for an idle leader, or a background
  // thread's for a key that no one needs.
  bool IsStanding(int index) const { return standing_[index]; }

 private:
  bool FollowsIdleLeader(int index, const std::vector<bool>& to_input) const;
  int NodeOfProcess(int pid) const;
  void AddThread(int index);
  void AddProcess(const Process& process);
  std::vector<bool> Reaching(const std::vector<int>& nodes) const;
  std::vector<int> ThreadsWhere(const std::function<bool(int index)>& test) const;

  const LookIndex& job_;
  Edges needs_;  // The nodes are the threads, then the resources, then the processes.
  Edges needed_by_;
  std::vector<bool> standing_;
};

}  // namespace torchbpf
