#include "monitor/deaths.h"

#include "monitor/timing.h"

namespace torchbpf {

Deaths::Deaths(const Finding& finding, const std::set<int>& pids, int root)
    : pids_(pids), root_(root), irreversible_(finding.kind == FindingKind::kDeadlock && finding.proven) {
  // Killing a stall's culprit is one way to resolve it, and a pool kills its workers when their work is done.
  for (const std::vector<Entry>* entries : {&finding.culprits, &finding.waiters}) {
    for (const Entry& entry : *entries) {
      if (entry.must_end || !entry.task.empty()) held_up_.insert(entry.pid);
    }
  }
  if (finding.kind != FindingKind::kStall || held_up_.empty()) held_up_ = pids;
  held_up_.insert(root);
}

Deaths::Verdict Deaths::Update(Nanos now, const std::set<int>& live, const ExitStatuses& statuses, bool job_ended) {
  for (const int pid : pids_) {
    if (!live.contains(pid) && statuses_.try_emplace(pid).second) last_death_ = now;
  }
  bool failed = false;
  bool held_up_failed = false;
  bool awaited = false;
  for (auto& [pid, status] : statuses_) {
    if (!status) status = statuses(pid);
    if (!status && now < last_death_ + timing::kExitStatusComesWithin) {
      awaited = true;
    } else if (status.value_or(unknown_status_) != 0 || irreversible_) {
      failed = true;
      held_up_failed = held_up_failed || held_up_.contains(pid);
    }
  }
  if (awaited && !held_up_failed) return Verdict::kAwaitingStatus;
  if (job_ended || (any() && statuses_.size() == pids_.size() && !live.contains(root_))) {
    return held_up_failed ? Verdict::kDiedHung : Verdict::kEndedWell;
  }
  const Nanos patience = held_up_failed ? timing::kJobDiesWithin : timing::kWaitersDieWithin;
  return failed && now < last_death_ + patience ? Verdict::kDying : Verdict::kNone;
}

}  // namespace torchbpf
