#include "monitor/unresolved_hangs.h"

#include <algorithm>

#include "monitor/timing.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxKept = 64;
constexpr int64_t kWorkOfAnExit = 8;  // Saving a checkpoint can take a few collectives too.

// The most backward passes and collectives that one of its processes has begun.
int64_t WorkOf(const Hang& hang, const Inspection& inspection) {
  std::map<int, int64_t> work;
  std::map<std::pair<StoreId, int>, int> pids;
  for (const Process& process : inspection.processes) work[process.pid] = process.steps.value_or(0);
  for (const Rank& rank : inspection.ranks) pids[{rank.job, rank.rank}] = rank.pid;
  for (const Group& group : inspection.groups) {
    for (const Member& member : group.members) work[pids[{group.job, member.rank}]] += member.issued;
  }
  int64_t most = 0;
  for (const int pid : hang.held_up) most = std::max(most, work[pid]);
  return most;
}

bool WasGivenUp(const Hang& hang, const Inspection& inspection) {
  const Nanos since = inspection.time_ns - hang.found_at;
  const auto stays = [&](const Entry& culprit) {
    const auto thread = std::ranges::find(inspection.threads, culprit.tid, &Thread::tid);
    return culprit.gone || (thread != inspection.threads.end() && thread->quiet_ns > since);
  };
  const std::vector<Entry>& culprits = hang.finding.culprits;
  return hang.finding.timeout_in_ns.value_or(since + 1) <= since ||
         (!culprits.empty() && std::ranges::all_of(culprits, stays));
}

}  // namespace

void UnresolvedHangs::Add(const Hang& hang, const Inspection& inspection) {
  if (hang.finding.in_background || hang.deaths.any() || !WasGivenUp(hang, inspection)) return;
  if (kept_.size() == kMaxKept) kept_.pop_front();
  kept_.push_back({hang, inspection.time_ns + timing::kDeathFollowsHangWithin, WorkOf(hang, inspection)});
  kept_.back().hang.deaths.RequireStatus();
}

std::vector<Hang> UnresolvedHangs::Update(const Inspection& inspection, const std::set<int>& live,
                                          const ExitStatuses& statuses, bool job_ended) {
  std::vector<Hang> died;
  awaits_status_ = false;
  kept_.remove_if([&](Kept& kept) {
    const Deaths::Verdict verdict = kept.hang.deaths.Update(inspection.time_ns, live, statuses, job_ended);
    if (verdict == Deaths::Verdict::kDiedHung) died.push_back(kept.hang);
    awaits_status_ = awaits_status_ || verdict == Deaths::Verdict::kAwaitingStatus;
    return verdict == Deaths::Verdict::kDiedHung || verdict == Deaths::Verdict::kEndedWell ||
           (verdict == Deaths::Verdict::kNone &&
            (inspection.time_ns > kept.until || WorkOf(kept.hang, inspection) > kept.work + kWorkOfAnExit));
  });
  return died;
}

std::set<int> UnresolvedHangs::ids() const {
  std::set<int> ids;
  for (const Kept& kept : kept_) ids.insert(kept.hang.id);
  return ids;
}

}  // namespace torchbpf
