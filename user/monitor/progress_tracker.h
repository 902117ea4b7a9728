// Times for how long the analysis has seen no collective of the ranks that a job has on this host.
// One host cannot judge a job of many, but must save its share of the evidence before a timeout ends the job.
#pragma once

#include <map>
#include <set>
#include <vector>

#include "torchbpf/finding.h"

namespace torchbpf {

// Whether some ranks are unseen, or one is yet to join a job that other hosts could reach.
bool MayHaveRanksElsewhere(const Inspection& inspection);

class ProgressTracker {
 public:
  explicit ProgressTracker(Nanos threshold) : threshold_(threshold) {}

  // Call it for every inspection. Returns one pid of each job that has ranks on other hosts, and whose ranks here have
  // just reached the threshold without progress. On the culprit's host no one need be waiting: there, no more
  // collectives are issued.
  // The ranks whose pids are in `not_ours` count as being on another host.
  std::vector<int> Update(const Inspection& inspection, const Report& report, const std::set<int>& not_ours = {});

  // One pid of each such job whose ranks here were still waiting for others at the last inspection.
  const std::vector<int>& waiting() const { return waiting_; }

  // Whether Update has returned this pid, and the ranks have neither moved on nor been started again since.
  bool HasStopped(int pid) const;

  // The earliest time at which another job could reach it.
  std::optional<Nanos> next() const;

 private:
  struct Past {
    int first_pid = 0;  // Ranks that are started again get their time anew.
    Nanos since = 0;
    bool saved = false;
    bool waited = false;
  };

  Nanos threshold_;
  std::map<StoreId, Past> jobs_;
  std::vector<int> waiting_;
};

}  // namespace torchbpf
