#include "monitor/watch_mode.h"

#include <algorithm>

#include "monitor/timing.h"

namespace torchbpf {

void WatchMode::AfterInspection(const InspectionOutcome& outcome) {
  // The first inspection comes before any probe: planting one takes the target's memory-map lock.
  if (outcome.number == 1) source_.ArmEverything();
  Nanos interval = timing::kQuickInspection;
  // The first two open the job's libraries, so they say nothing of what the others will cost.
  if (outcome.number > 2) {
    cost_.Add(outcome.cost);
    const Nanos longest = std::clamp(threshold_ / timing::kWatchInspectionsPerThreshold, timing::kQuickInspection,
                                     timing::kWatchLongestInterval);
    interval = std::clamp(timing::kWatchCostsBetweenInspections * cost_.usual(),
                          std::min(longest, timing::kWatchUsualInterval), longest);
  }
  if (trace_policy_.Update(outcome.inspection.time_ns, source_.Questions().polls)) {
    source_.Trace(trace_policy_.traces());
  }
  next_inspection_ = std::min(outcome.inspection.time_ns + interval, trace_policy_.next_inspection());
}

}  // namespace torchbpf
