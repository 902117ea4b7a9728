#include "monitor/once_mode.h"

#include <algorithm>

#include "analysis/analysis.h"
#include "analysis/expectation.h"
#include "monitor/timing.h"
#include "snapshot/unseen.h"

namespace torchbpf {
namespace {

// Such a wait can become a finding only beside the snapshots of other hosts, so it has to be seen to grow old here.
bool WaitsForOtherHosts(const Inspection& inspection, Nanos at_least, Nanos threshold) {
  const auto is_ageing = [&](std::optional<Nanos> waited) { return waited >= at_least && waited < threshold; };
  const auto for_ranks = [&](const Thread& thread) { return is_ageing(WaitForRanks(inspection, thread)); };
  const auto for_call = [&](const Thread& thread) {
    return thread.wait && !thread.library_thread && is_ageing(thread.wait->age_ns) &&
           inspection.resources[thread.wait->resource].kind == WaitKind::kRemoteCall;
  };
  const auto is_unseen_call = [](const Gap& gap) { return gap.code == GapCode::kRemoteCallUnseen; };
  return (std::ranges::any_of(inspection.threads, for_ranks) && !UnseenRanks(inspection).empty()) ||
         (std::ranges::any_of(inspection.threads, for_call) && std::ranges::any_of(inspection.gaps, is_unseen_call));
}

// Some waits are recognised only some inspections after the first: a loop that polls, if it was caught between two
// sleeps, and a wait behind a thread that spins.
Nanos AgeOfYoungestWait(const Inspection& inspection, Nanos at_most) {
  for (const Thread& thread : inspection.threads) {
    if (!thread.wait || thread.library_thread || thread.wait->first_seen_ns >= inspection.time_ns) continue;
    const Wait& wait = *thread.wait;
    const Nanos unserved =
        std::min(wait.age_ns, inspection.resources[wait.resource].unchanged_ns.value_or(wait.age_ns));
    if (wait.polls) at_most = std::min(at_most, wait.age_ns);
    if (wait.must_end && unserved >= timing::kQuickInspection) at_most = std::min(at_most, unserved);
  }
  return at_most;
}

}  // namespace

bool OnceMode::Confirmed(const InspectionOutcome& outcome) const {
  const bool may_poll = source_.Questions().lock_file && outcome.number < timing::kOnceInspectionsForASleeper;
  const auto may_change = [&](const Finding& finding) {
    const bool sleeps = !finding.culprits.empty() && finding.culprits[0].wait_kind == WaitKind::kSleep;
    return finding.provisional || (sleeps && may_poll);
  };
  return !outcome.findings.empty() && std::ranges::none_of(outcome.findings, may_change);
}

// A thread that wakes now and then may have been between two sleeps in the inspection before. It gets one more.
bool OnceMode::OthersMayJoin(const InspectionOutcome& outcome) {
  const auto involved = [](const std::vector<Finding>& findings) {
    size_t threads = 0;
    for (const Finding& finding : findings) threads += finding.culprits.size() + finding.waiters.size();
    return threads;
  };
  return !std::exchange(asked_for_others_, true) &&
         involved(Analyze(outcome.inspection, outcome.inspection, threshold_).findings) > involved(outcome.findings);
}

bool OnceMode::NothingCouldBecomeAFinding(const InspectionOutcome& outcome) {
  const Inspection& inspection = outcome.inspection;
  if (!baseline_ || (source_.Questions().lock_file && outcome.findings.empty())) {
    baseline_ = inspection.time_ns;
    return false;
  }
  const Nanos watched = inspection.time_ns - *baseline_;
  if (!outcome.findings.empty() || WaitsForOtherHosts(inspection, watched, threshold_)) return false;
  // Whether anything moves behind a request cannot be told from one moment.
  const auto is_unanswered = [&](const Thread& thread) {
    return IsRequest(thread) && thread.task->age_ns >= watched && thread.task->age_ns < threshold_;
  };
  if (std::ranges::any_of(inspection.threads, is_unanswered)) return false;
  const Report report = Analyze(inspection, inspection, threshold_);
  const Progress& progress = report.progress;
  // A loop that seems to advance may yet be seen to start again.
  const auto is_overdue = [&](const auto& process) { return process.second.longest_wait_ns >= threshold_; };
  if (watched < timing::kOnceForASign && std::ranges::any_of(report.processes, is_overdue)) return false;
  const bool still = progress.state == ProgressState::kStill;
  Nanos age = still ? AgeOfYoungestWait(inspection, watched) : watched;
  // A loop is seen to keep failing only some inspections after the first.
  for (const Thread& thread : inspection.threads) {
    if (thread.task && !thread.error.empty()) age = std::min(age, thread.task->age_ns);
  }
  age = std::clamp<Nanos>(age, 1, threshold_);
  return Analyze(inspection, inspection, age).findings.empty() &&
         (!still || progress.quiet_ns >= std::min(timing::kOnceForASign, threshold_));
}

void OnceMode::UpdateTraces(Nanos now) {
  const OpenQuestions questions = source_.Questions();
  const bool everything = now - *traced_since_ < timing::kOnceTracesEverything || questions.lock_file;
  if (!trace_policy_.Update(now, questions.polls, everything)) return;
  Traces traces = trace_policy_.traces();
  traces.wakeups = true;
  source_.Trace(std::move(traces));
}

void OnceMode::AfterInspection(const InspectionOutcome& outcome) {
  const Nanos now = outcome.inspection.time_ns;
  Nanos earliest = now;
  if (outcome.number == 1) {
    start_ = now;
    deadline_ = start_ + threshold_ + timing::kOncePastThreshold;
  } else if (Confirmed(outcome) || outcome.inspection.threads.empty()) {
    finished_ = !OthersMayJoin(outcome);
  } else if (!traced_since_) {
    traced_since_ = now;
    UpdateTraces(now);
    earliest = clock_.Now() + timing::kQuickInspection;
    // On a crowded host, a slow start must not use up the time in which a wait was to be seen growing old.
    deadline_ = std::max(deadline_, earliest + threshold_ + timing::kOnceLongestInterval);
  } else {
    // However late it is, two inspections have to have had the syscall programs.
    finished_ = (now >= deadline_ && outcome.number > 3) || NothingCouldBecomeAFinding(outcome);
    if (!finished_) UpdateTraces(now);
  }
  const Nanos interval = std::min((now - start_) / timing::kOnceElapsedPerInterval, deadline_ - now);
  next_inspection_ =
      std::max(earliest, now + std::clamp(interval, timing::kQuickInspection, timing::kOnceLongestInterval));
}

}  // namespace torchbpf
