#include "monitor/progress_tracker.h"

#include <algorithm>
#include <set>

#include "base/text.h"
#include "snapshot/unseen.h"

namespace torchbpf {
namespace {

struct Share {
  std::set<int> pids;
  uint64_t progress = 0;
};

std::map<StoreId, Share> SharesIn(const Look& look) {
  std::map<StoreId, Share> shares;
  const std::map<StoreId, std::vector<int>> unseen = UnseenRanks(look);
  for (const Rank& rank : look.ranks) {
    if (rank.state == Rank::State::kLive && unseen.contains(rank.job)) shares[rank.job].pids.insert(rank.pid);
  }
  for (const Group& group : look.groups) {
    const auto share = shares.find(group.job);
    for (size_t i = 0; share != shares.end() && i < group.members.size(); ++i) {
      share->second.progress += Fingerprint(group.name, group.members[i].rank, group.members[i].issued);
    }
  }
  for (const Process& process : look.processes) {
    if (process.claim && process.claim->job.SameOnEveryHost()) shares[process.claim->job].pids.insert(process.pid);
  }
  return shares;
}

}  // namespace

std::vector<int> ProgressTracker::Update(const Look& look) {
  std::map<StoreId, Past> jobs;
  std::vector<int> found;
  waiting_.clear();
  for (const auto& entry : SharesIn(look)) {
    const auto& [job, share] = entry;
    const auto known = jobs_.find(job);
    const bool still = known != jobs_.end() && known->second.progress == share.progress;
    Past& past = jobs[job] = still ? known->second : Past{share.progress, look.time_ns};
    Nanos longest = 0;
    for (const Thread& thread : look.threads) {
      if (share.pids.contains(thread.pid)) longest = std::max(longest, WaitForRanks(look, thread).value_or(0));
    }
    // A wait that is about to pass the threshold makes the better evidence.
    const bool waited = still && longest >= threshold_;
    const bool idle = look.time_ns - past.since >= threshold_ && 2 * longest < threshold_;
    if ((waited && !past.waited) || (idle && !past.saved)) {
      found.push_back(*share.pids.begin());
      past.saved = true;
    }
    past.waited = waited;
    if (waited) waiting_.push_back(*share.pids.begin());
    if (2 * longest >= threshold_) past.since = look.time_ns - longest;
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
