#include "monitor/group_timeouts.h"

#include <algorithm>

#include "analysis/analysis.h"
#include "monitor/mode.h"
#include "monitor/timing.h"
#include "snapshot/subset.h"
#include "snapshot/unseen.h"

namespace torchbpf {
namespace {

struct TimedWait {
  int pid = 0;
  Nanos waited = 0;
  Nanos threshold = 0;

  bool due() const { return waited >= threshold; }
};

Nanos TimeLeft(const Inspection& inspection, const Resource& resource) {
  if (resource.in_group) return resource.in_group->timeout_in_ns.value_or(kNever);
  Nanos left = kNever;
  for (const Device& device : inspection.devices) {
    if (device.pid != resource.on_device->pid) continue;
    for (const Queued& queued : device.queue) left = std::min(left, queued.timeout_in_ns.value_or(kNever));
  }
  return left;
}

// Those whose timeout calls for a lower threshold.
std::vector<TimedWait> TimedWaits(const Inspection& inspection, Nanos threshold) {
  std::vector<TimedWait> waits;
  for (const Thread& thread : inspection.threads) {
    const std::optional<Nanos> waited = WaitForRanks(inspection, thread);
    const Nanos left = waited ? TimeLeft(inspection, inspection.resources[thread.wait->resource]) : kNever;
    if (left == kNever) continue;
    const Nanos lower = std::max((*waited + left) / 4 * timing::kQuartersOfATimeout, timing::kLeastBeforeATimeout);
    if (lower < threshold) waits.push_back({thread.pid, *waited, lower});
  }
  return waits;
}

bool Overlap(const Finding& left, const Finding& right) {
  const auto in_right = [&](const Entry& entry) {
    return std::ranges::count(right.waiters, entry.tid, &Entry::tid) +
               std::ranges::count(right.culprits, entry.tid, &Entry::tid) >
           0;
  };
  return std::ranges::any_of(left.waiters, in_right) || std::ranges::any_of(left.culprits, in_right);
}

}  // namespace

Nanos ThresholdFor(const Inspection& inspection, const std::set<int>& pids, Nanos threshold) {
  for (const TimedWait& wait : TimedWaits(inspection, threshold)) {
    if (wait.due() && pids.contains(wait.pid)) threshold = std::min(threshold, wait.threshold);
  }
  return threshold;
}

Nanos NextTimeout(const Inspection& inspection, Nanos threshold) {
  Nanos next = kNever;
  for (const TimedWait& wait : TimedWaits(inspection, threshold)) {
    if (!wait.due()) {
      next = std::min(next, inspection.time_ns + wait.threshold - wait.waited + timing::kQuickInspection);
    }
  }
  return next;
}

void AddFindingsBeforeTimeouts(const Snapshot& history, std::vector<Finding>& findings) {
  const Inspection& inspection = history.inspections.back();
  if (std::ranges::none_of(TimedWaits(inspection, history.threshold_ns), &TimedWait::due)) return;
  for (const std::vector<const Process*>& job : JobsIn(inspection)) {
    std::set<int> pids;
    for (const Process* process : job) pids.insert(process->pid);
    const Nanos lower = ThresholdFor(inspection, pids, history.threshold_ns);
    if (lower == history.threshold_ns) continue;
    Report report = Analyze(Subset(history.inspections.end()[-2], pids), Subset(inspection, pids), lower);
    for (Finding& finding : report.findings) {
      const auto same = [&](const Finding& other) { return Overlap(finding, other); };
      if (finding.timeout_in_ns && std::ranges::none_of(findings, same)) findings.push_back(std::move(finding));
    }
  }
}

}  // namespace torchbpf
