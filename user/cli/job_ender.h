// Ends the processes of the job that `run` has started, and no others.
//
// `run` adopts orphans, so all of them descend from it. But so do its own helpers, what the --on-finding command has
// left running, and the children of a shell that became `run`. A child of ours is the job's only if an inspection has
// shown it in the job, or if it has the job's mark in its environment.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "torchbpf/nanos.h"

namespace torchbpf {

inline constexpr const char* kMarkOfTheJob = "TORCHBPF_RUN";

class JobEnder {
 public:
  static constexpr Nanos kGrace = 10 * kSecond;

  // Sends SIGTERM. `pids` are those of the last inspection, and `mark` is the value of that variable.
  JobEnder(const std::vector<int>& pids, const std::string& mark);

  // Call it often. Once the grace is over it sends SIGKILL. Returns the processes that are left.
  std::vector<int> Update();
  // Whether even SIGKILL has had its time.
  bool is_overdue() const;

 private:
  std::vector<int> FindProcesses();
  bool IsTheJobs(int child, Nanos start);
  void Signal(int pid, int number) const;

  std::string variable_;
  Nanos began_at_;
  // When each started, by pid, as a pid alone may be reused.
  std::map<int, Nanos> own_;
  std::map<int, Nanos> strangers_;
};

}  // namespace torchbpf
