#include "monitor/step_tracker.h"

#include <algorithm>

namespace torchbpf {

void StepTracker::OnCounts(Nanos now, std::map<int, int64_t> steps) {
  std::set<int> stepped;
  for (const auto& [pid, count] : steps) {
    if (steps_.contains(pid) && count > steps_.at(pid)) stepped.insert(pid);
  }
  steps_ = std::move(steps);
  trainers_.insert(stepped.begin(), stepped.end());
  const bool all = !stepped.empty() && stepped == trainers_ && std::ranges::includes(stepped, busy_);
  since_ = all ? std::min(since_, now) : kNever;
}

void StepTracker::OnInspection(const Inspection& inspection) {
  std::set<int> may_spin;
  for (const Rank& rank : inspection.ranks) may_spin.insert(rank.pid);
  for (const Device& device : inspection.devices) may_spin.insert(device.pid);
  std::set<int> alive;
  busy_.clear();
  for (const Thread& thread : inspection.threads) {
    alive.insert(thread.pid);
    if (thread.busy && !thread.library_thread && may_spin.contains(thread.pid)) busy_.insert(thread.pid);
  }
  std::erase_if(trainers_, [&](int pid) { return !alive.contains(pid); });
}

}  // namespace torchbpf
