#include "monitor/finding_tracker.h"

#include <algorithm>
#include <utility>

#include "analysis/analysis.h"
#include "monitor/timing.h"
#include "snapshot/subset.h"

namespace torchbpf {
namespace {

std::set<int> Ids(const Finding& finding, int Entry::*id) {
  std::set<int> ids;
  for (const std::vector<Entry>* entries : {&finding.culprits, &finding.waiters}) {
    for (const Entry& entry : *entries) ids.insert(entry.gone ? 0 : entry.*id);
  }
  ids.erase(0);
  return ids;
}

bool SameHang(const Hang& hang, const std::set<int>& tids) {
  return std::ranges::any_of(tids, [&](int tid) { return hang.tids.contains(tid); });
}

bool SameCulprits(const Finding& left, const Finding& right) {
  const auto ids = [](const Entry& entry) { return std::pair(entry.pid, entry.tid); };
  return std::ranges::is_permutation(left.culprits, right.culprits, {}, ids, ids);
}

// Ages and a running culprit's line do not count.
bool SameCause(const Finding& left, const Finding& right) {
  return left.kind == right.kind && SameCulprits(left, right) && left.suspect_hosts == right.suspect_hosts &&
         std::ranges::equal(left.suspect_gpus, right.suspect_gpus, {}, &SuspectGpu::rank, &SuspectGpu::rank);
}

bool Restarted(const Hang& hang, const Finding& finding) {
  const auto is_new = [&](const Entry& culprit) { return !culprit.gone && !hang.tids.contains(culprit.tid); };
  return hang.deaths.any() && std::ranges::any_of(finding.culprits, is_new);
}

int RootOf(const Inspection& inspection, const std::set<int>& pids) {
  for (const std::vector<const Process*>& job : JobsIn(inspection)) {
    if (std::ranges::any_of(job, [&](const Process* process) { return pids.contains(process->pid); })) {
      return job[0]->pid;
    }
  }
  return 0;
}

// For each finding, the hang that it continues, which is taken out of `hangs`.
std::vector<std::optional<Hang>> Match(const std::vector<Finding>& findings, std::list<Hang>& hangs) {
  std::vector<std::optional<Hang>> matches(findings.size());
  for (const bool by_culprits : {true, false}) {
    for (size_t i = 0; i < findings.size(); ++i) {
      if (matches[i]) continue;
      const std::set<int> tids = Ids(findings[i], &Entry::tid);
      const auto hang = std::ranges::find_if(hangs, [&](const Hang& other) {
        return (!by_culprits || SameCulprits(other.finding, findings[i])) && SameHang(other, tids) &&
               !Restarted(other, findings[i]);
      });
      if (hang == hangs.end()) continue;
      matches[i] = std::move(*hang);
      hangs.erase(hang);
    }
  }
  return matches;
}

// Only a trace tells this from a mere sleep, and that may end after the hang has been reported.
bool PollsFile(const Entry& culprit) { return culprit.wait_kind.IsOneOf({WaitKind::kFilePoll, WaitKind::kLockFile}); }

// Returns whether it has changed.
bool Refresh(Hang& hang, const Finding& finding, bool is_new, Nanos now) {
  std::set<int> waiters;
  for (const Entry& waiter : finding.waiters) waiters.insert(waiter.tid);
  const bool fails = std::ranges::count(finding.why, "error", &Reason::kind) > 0;
  const bool explained =
      (fails || std::ranges::any_of(finding.culprits, PollsFile)) && !std::exchange(hang.explained, true);
  const bool changed =
      is_new || explained || hang.replaced || !SameCause(hang.finding, finding) || hang.unconfirmed_waiters == waiters;
  if (changed) hang.waiters = waiters;
  hang.unconfirmed_waiters = waiters != hang.waiters ? std::optional(waiters) : std::nullopt;

  const Activity activity = finding.activity.value_or(Activity::kIdle);
  if (activity != Activity::kIdle) hang.active_at = now;
  if (activity != Activity::kIdle || now - hang.active_at > timing::kActivityLasts) hang.activity = activity;
  hang.finding = finding;
  hang.pids = Ids(finding, &Entry::pid);
  hang.tids = Ids(finding, &Entry::tid);
  hang.held_up.clear();
  for (const Entry* entry : HeldUpIn(finding)) hang.held_up.insert(entry->pid);
  hang.found_at = now;
  hang.missed = hang.replaced = false;
  hang.inspect_by.reset();
  return changed;
}

bool StandsThoughMissed(Hang& hang, const Inspection& inspection, Deaths::Verdict deaths) {
  hang.unconfirmed_waiters.reset();
  hang.inspect_by.reset();
  if (deaths == Deaths::Verdict::kNone) return !std::exchange(hang.missed, true);
  hang.missed = true;
  if (deaths == Deaths::Verdict::kAwaitingStatus) hang.inspect_by = inspection.time_ns + timing::kQuickInspection;
  if (deaths == Deaths::Verdict::kDying) hang.inspect_by = inspection.time_ns + timing::kIntervalWhileDying;
  return hang.inspect_by && !hang.replaced;
}

std::set<int> LiveProcesses(const Inspection& inspection) {
  std::set<int> pids;
  for (const Thread& thread : inspection.threads) pids.insert(thread.pid);
  return pids;
}

}  // namespace

HangChanges FindingTracker::Update(const Inspection& inspection, const std::vector<Finding>& findings,
                                   const Circumstances& circumstances) {
  HangChanges changes;
  std::list<Hang> missing = std::exchange(current_, {});
  std::vector<std::optional<Hang>> matches = Match(findings, missing);
  std::set<int> in_new_hangs;
  std::set<int> in_changed_hangs;
  for (size_t i = 0; i < findings.size(); ++i) {
    const bool is_new = !matches[i];
    Hang& hang = current_.emplace_back(is_new ? Hang{.id = ++last_id_} : *std::move(matches[i]));
    if (Refresh(hang, findings[i], is_new, inspection.time_ns)) {
      (is_new ? changes.appeared : changes.changed).push_back(hang.id);
      (is_new ? in_new_hangs : in_changed_hangs).insert(hang.tids.begin(), hang.tids.end());
    }
    if (is_new) hang.root = RootOf(inspection, hang.held_up);
    hang.deaths = Deaths(hang.finding, hang.pids, hang.root);
  }
  // What is still found has outlived the job's first process.
  if (circumstances.job_ended) {
    std::ranges::move(current_, std::back_inserter(changes.ended));
    current_.clear();
  }

  const std::set<int> live = missing.empty() && unresolved_.empty() ? std::set<int>() : LiveProcesses(inspection);
  std::ranges::move(unresolved_.Update(inspection, live, circumstances.exit_statuses, circumstances.job_ended),
                    std::back_inserter(changes.ended));
  for (Hang& hang : missing) {
    const Deaths::Verdict deaths =
        hang.deaths.Update(inspection.time_ns, live, circumstances.exit_statuses, circumstances.job_ended);
    hang.replaced =
        hang.replaced || SameHang(hang, in_new_hangs) || (!hang.deaths.any() && SameHang(hang, in_changed_hangs));
    if (StandsThoughMissed(hang, inspection, deaths)) {
      current_.push_back(std::move(hang));
    } else if (!hang.replaced) {
      if (deaths == Deaths::Verdict::kNone) unresolved_.Add(hang, inspection);
      (deaths == Deaths::Verdict::kDiedHung ? changes.ended : changes.cleared).push_back(std::move(hang));
    }
  }
  changes.unresolved = unresolved_.ids();
  return changes;
}

bool FindingTracker::IsNew(const Finding& finding) const {
  const std::set<int> tids = Ids(finding, &Entry::tid);
  return std::ranges::none_of(current_, [&](const Hang& hang) { return SameHang(hang, tids); });
}

bool FindingTracker::Unsettled(const std::vector<Finding>& suspected) const {
  const auto stands = [&](const Finding& finding) {
    const std::set<int> tids = Ids(finding, &Entry::tid);
    return std::ranges::any_of(
        current_, [&](const Hang& hang) { return SameCause(hang.finding, finding) && SameHang(hang, tids); });
  };
  return !std::ranges::all_of(suspected, stands) || std::ranges::any_of(current_, [](const Hang& hang) {
    return (hang.missed && !hang.inspect_by) || hang.unconfirmed_waiters;
  });
}

std::optional<Nanos> FindingTracker::next_inspection() const {
  std::optional<Nanos> soonest;
  for (const Hang& hang : current_) {
    if (hang.inspect_by && (!soonest || hang.inspect_by < soonest)) soonest = hang.inspect_by;
  }
  return soonest;
}

}  // namespace torchbpf
