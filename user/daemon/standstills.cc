#include "daemon/standstills.h"

#include <set>

#include "analysis/analysis.h"
#include "monitor/timing.h"
#include "snapshot/subset.h"
#include "snapshot/unseen.h"

namespace torchbpf {

std::map<std::string, Nanos> StillJobs(const Snapshot& history, const Jobs& jobs) {
  std::map<std::string, Nanos> still;
  if (history.looks.size() < 2) return still;
  const Nanos least = history.threshold_ns + timing::kStillPastThreshold;
  // This spares a healthy job the analysis.
  std::set<const WatchedJob*> moving;
  std::set<const WatchedJob*> running;
  for (const Thread& thread : history.looks.back().threads) {
    if (thread.tid == thread.pid && thread.quiet_ns < history.threshold_ns) moving.insert(jobs.Of(thread.pid));
    if (thread.state != ThreadState::kStopped && thread.runs_on == 0) running.insert(jobs.Of(thread.pid));
  }
  for (const auto& [id, job] : jobs.by_id()) {
    if (moving.contains(&job) || !running.contains(&job)) continue;
    Look look = Subset(history.looks.back(), job.pids);
    if (!UnseenRanks(look).empty()) continue;
    const Report report = Analyze(Subset(history.looks.end()[-2], job.pids), std::move(look), history.threshold_ns);
    if (report.findings.empty() && report.progress.state == ProgressState::kStill &&
        report.progress.quiet_ns >= least) {
      still[id] = report.progress.quiet_ns;
    }
  }
  return still;
}

}  // namespace torchbpf
