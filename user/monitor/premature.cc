#include "monitor/premature.h"

#include <algorithm>
#include <set>

#include "monitor/timing.h"

namespace torchbpf {

bool IsPremature(const Finding& finding, const Inspection& inspection, Nanos threshold) {
  if (finding.kind != FindingKind::kStall) return false;
  const Nanos needed = std::min(threshold / 4 * timing::kQuartersForAResult, timing::kLongestForAResult);
  std::set<int> tids;
  std::set<int> pids;  // Theirs, and their descendants'.
  for (const Entry& culprit : finding.culprits) {
    tids.insert(culprit.tid);
    pids.insert(culprit.pid);
  }
  // Whether a background thread's wait matters depends on whether its main thread moves.
  const auto is_main = [](const Entry& entry) { return entry.tid == entry.pid; };
  if (std::ranges::none_of(finding.waiters, is_main)) {
    for (const Entry& waiter : finding.waiters) tids.insert(waiter.pid);
  }
  for (const Process& process : inspection.processes) {
    if (pids.contains(process.parent_pid)) pids.insert(process.pid);
  }
  return std::ranges::any_of(inspection.threads, [&](const Thread& thread) {
    const bool may_work = tids.contains(thread.tid) || (thread.busy && !thread.wait && pids.contains(thread.pid));
    const bool held_up = thread.state >= ThreadState::kStopped ||
                         (thread.wait && thread.wait->must_end && thread.wait->age_ns >= needed);
    return may_work && !held_up && thread.results_watched_ns.value_or(needed) < needed;
  });
}

}  // namespace torchbpf
