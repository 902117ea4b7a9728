// Tells from the counts of backward passes whether a job trains steadily. Reading those costs next to nothing.
#pragma once

#include <map>
#include <set>

#include "monitor/mode.h"
#include "monitor/timing.h"

namespace torchbpf {

class StepTracker {
 public:
  // `steps` has the count of each process that has one, by pid.
  void OnCounts(Nanos now, std::map<int, int64_t> steps);
  // A rank or a user of a GPU can hang while it spins, which no scan of threads would show. So it has to step too.
  void OnInspection(const Inspection& inspection);

  // Whether every process that should has taken a step between the last two counts.
  bool stepping() const { return since_ != kNever; }
  bool steady(Nanos now) const { return stepping() && now - since_ >= timing::kSteadyAfter; }
  bool Steps(int pid) const { return stepping() && expected_.contains(pid); }

 private:
  std::map<int, int64_t> steps_;
  std::set<int> expected_;
  Nanos since_ = kNever;
};

}  // namespace torchbpf
