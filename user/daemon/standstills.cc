#include "daemon/standstills.h"

#include <set>

#include "monitor/timing.h"
#include "snapshot/unseen.h"

namespace torchbpf {

std::map<std::string, Nanos> StillJobs(const Inspection& inspection, const Report& report, const Jobs& jobs) {
  std::set<int> running;
  for (const Thread& thread : inspection.threads) {
    if (thread.state != ThreadState::kStopped && thread.runs_on == 0) running.insert(thread.pid);
  }
  std::set<int> left_out;
  const std::map<StoreId, std::vector<int>> unseen = UnseenRanks(inspection);
  for (const Rank& rank : inspection.ranks) {
    if (unseen.contains(rank.job)) left_out.insert(rank.pid);
  }
  // A watched job keeps its orphans, so it can be several of the report's. Any of those that gets on speaks for all.
  std::map<std::string, Nanos> still;
  for (const JobProgress& job : report.jobs) {
    if (job.state == ProgressState::kMoving || job.has_finding ||
        job.quiet_ns < report.threshold_ns + timing::kStillPastThreshold) {
      left_out.insert(job.pids.begin(), job.pids.end());
    } else if (job.state == ProgressState::kStill) {
      for (const int pid : job.pids) {
        if (running.contains(pid) && jobs.Of(pid) != nullptr) still[jobs.Of(pid)->labels.id] = job.quiet_ns;
      }
    }
  }
  for (const std::string& id : jobs.IdsOf(left_out)) still.erase(id);
  return still;
}

}  // namespace torchbpf
