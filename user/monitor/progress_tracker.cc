#include "monitor/progress_tracker.h"

#include <algorithm>
#include <set>

#include "analysis/expectation.h"
#include "snapshot/unseen.h"

namespace torchbpf {
namespace {

// The pids of each job that has ranks on other hosts.
std::map<StoreId, std::set<int>> SharesIn(const Inspection& inspection, const std::set<int>& not_ours) {
  std::map<StoreId, std::set<int>> shares;
  const std::map<StoreId, std::vector<int>> unseen = UnseenRanks(inspection);
  for (const Rank& rank : inspection.ranks) {
    if (rank.state == Rank::State::kLive && (unseen.contains(rank.job) || !not_ours.empty()) &&
        !not_ours.contains(rank.pid)) {
      shares[rank.job].insert(rank.pid);
    }
  }
  for (const Process& process : inspection.processes) {
    if (!process.claim || not_ours.contains(process.pid)) continue;
    if (process.claim->job.SameOnEveryHost() || !not_ours.empty()) shares[process.claim->job].insert(process.pid);
  }
  return shares;
}

}  // namespace

bool MayHaveRanksElsewhere(const Inspection& inspection) { return !SharesIn(inspection, {}).empty(); }

std::vector<int> ProgressTracker::Update(const Inspection& inspection, const Report& report,
                                         const std::set<int>& not_ours) {
  std::map<StoreId, Past> jobs;
  std::vector<int> found;
  waiting_.clear();
  for (const auto& [job, pids] : SharesIn(inspection, not_ours)) {
    const int first_pid = *pids.begin();
    bool still = jobs_.contains(job) && jobs_.at(job).first_pid == first_pid;
    Nanos longest = 0;
    for (const int pid : pids) {
      const auto process = report.processes.find(pid);
      if (process == report.processes.end()) continue;
      still = still && !process->second.ranks_move;
      longest = std::max(longest, process->second.rank_wait_ns);
    }
    Past& past = jobs[job] = still ? jobs_.at(job) : Past{first_pid, inspection.time_ns};
    // A wait that is about to pass the threshold makes the better evidence.
    const bool waited = still && longest >= threshold_;
    const bool idle = inspection.time_ns - past.since >= threshold_ && !IsLasting(longest, threshold_);
    if ((waited && !past.waited) || (idle && !past.saved)) {
      found.push_back(first_pid);
      past.saved = true;
    }
    past.waited = waited;
    if (waited) waiting_.push_back(first_pid);
    if (IsLasting(longest, threshold_)) past.since = inspection.time_ns - longest;
  }
  jobs_ = std::move(jobs);
  return found;
}

bool ProgressTracker::HasStopped(int pid) const {
  return std::ranges::any_of(jobs_, [&](const auto& job) { return job.second.saved && job.second.first_pid == pid; });
}

std::optional<Nanos> ProgressTracker::next() const {
  std::optional<Nanos> soonest;
  for (const auto& [job, past] : jobs_) {
    if (!past.saved) soonest = std::min(past.since + threshold_, soonest.value_or(past.since + threshold_));
  }
  return soonest;
}

}  // namespace torchbpf
