#include "monitor/progress_tracker.h"

#include <algorithm>
#include <set>

#include "analysis/expectation.h"
#include "snapshot/unseen.h"

namespace torchbpf {
namespace {

// The pids of each job that has ranks on other hosts.
std::map<StoreId, std::set<int>> SharesIn(const Look& look) {
  std::map<StoreId, std::set<int>> shares;
  const std::map<StoreId, std::vector<int>> unseen = UnseenRanks(look);
  for (const Rank& rank : look.ranks) {
    if (rank.state == Rank::State::kLive && unseen.contains(rank.job)) shares[rank.job].insert(rank.pid);
  }
  for (const Process& process : look.processes) {
    if (process.claim && process.claim->job.SameOnEveryHost()) shares[process.claim->job].insert(process.pid);
  }
  return shares;
}

}  // namespace

std::vector<int> ProgressTracker::Update(const Look& look, const Report& report) {
  std::map<StoreId, Past> jobs;
  std::vector<int> found;
  waiting_.clear();
  for (const auto& [job, pids] : SharesIn(look)) {
    const int first_pid = *pids.begin();
    bool still = jobs_.contains(job) && jobs_.at(job).first_pid == first_pid;
    Nanos longest = 0;
    for (const int pid : pids) {
      const auto process = report.processes.find(pid);
      if (process == report.processes.end()) continue;
      still = still && !process->second.ranks_move;
      longest = std::max(longest, process->second.rank_wait_ns);
    }
    Past& past = jobs[job] = still ? jobs_.at(job) : Past{first_pid, look.time_ns};
    // A wait that is about to pass the threshold makes the better evidence.
    const bool waited = still && longest >= threshold_;
    const bool idle = look.time_ns - past.since >= threshold_ && !IsLasting(longest, threshold_);
    if ((waited && !past.waited) || (idle && !past.saved)) {
      found.push_back(first_pid);
      past.saved = true;
    }
    past.waited = waited;
    if (waited) waiting_.push_back(first_pid);
    if (IsLasting(longest, threshold_)) past.since = look.time_ns - longest;
  }
  jobs_ = std::move(jobs);
  return found;
}

std::optional<Nanos> ProgressTracker::next() const {
  std::optional<Nanos> soonest;
  for (const auto& [job, past] : jobs_) {
    if (!past.saved) soonest = std::min(past.since + threshold_, soonest.value_or(past.since + threshold_));
  }
  return soonest;
}

}  // namespace torchbpf
