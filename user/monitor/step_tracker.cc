#include "monitor/step_tracker.h"

#include <algorithm>

namespace torchbpf {

void StepTracker::OnCounts(Nanos now, std::map<int, int64_t> steps) {
  std::set<int> stepped;
  for (const auto& [pid, count] : steps) {
    if (steps_.contains(pid) && count > steps_.at(pid)) stepped.insert(pid);
  }
  steps_ = std::move(steps);
  expected_.insert(stepped.begin(), stepped.end());
  since_ = !stepped.empty() && stepped == expected_ ? std::min(since_, now) : kNever;
}

void StepTracker::OnInspection(const Inspection& inspection) {
  std::set<int> alive;
  for (const Thread& thread : inspection.threads) alive.insert(thread.pid);
  for (const Rank& rank : inspection.ranks) expected_.insert(rank.pid);
  for (const Device& device : inspection.devices) expected_.insert(device.pid);
  std::erase_if(expected_, [&](int pid) { return !alive.contains(pid); });
}

}  // namespace torchbpf
