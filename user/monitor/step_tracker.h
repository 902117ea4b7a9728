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
  void OnInspection(const Inspection& inspection);

  // Whether every process that should has taken a step between the last two counts.
  bool stepping() const { return since_ != kNever; }
  bool steady(Nanos now) const { return stepping() && now - since_ >= timing::kSteadyAfter; }
  bool Steps(int pid) const { return stepping() && trainers_.contains(pid); }

 private:
  std::map<int, int64_t> steps_;
  std::set<int> trainers_;  // Those that have ever stepped.
  // Ranks and users of a GPU that use a CPU. A scan cannot tell their work from a wait that spins, so they have to
  // step.
  std::set<int> busy_;
  Nanos since_ = kNever;
};

}  // namespace torchbpf
