#include "monitor/watch_mode.h"

#include <algorithm>

#include "monitor/timing.h"

namespace torchbpf {
namespace {

// Only waits that have lasted count, as a healthy job always has younger ones.
Nanos NextWaitAtThreshold(const Inspection& inspection, Nanos threshold) {
  Nanos left = kNever - inspection.time_ns;
  for (const Thread& thread : inspection.threads) {
    const std::optional<Wait>& wait = thread.wait;
    if (!wait || !wait->must_end || 2 * wait->age_ns < threshold || wait->age_ns >= threshold) continue;
    left = std::min(left, std::max(threshold - wait->age_ns + timing::kPastThreshold, timing::kQuickInspection));
  }
  return inspection.time_ns + left;
}

}  // namespace

void WatchMode::AfterInspection(const InspectionOutcome& outcome) {
  // The first inspection comes before any probe: planting one takes the target's memory-map lock.
  if (outcome.number == 1) source_.ArmEverything();
  Nanos interval = timing::kQuickInspection;
  // The first two open the job's libraries, so they say nothing of what the others will cost.
  if (outcome.number > 2) {
    cost_.Add(outcome.cost);
    const Nanos longest = std::clamp(threshold_ / timing::kWatchInspectionsPerThreshold, timing::kQuickInspection,
                                     timing::kWatchLongestInterval);
    interval = std::clamp(timing::kWatchCostsBetweenInspections * cost_.usual(),
                          std::min(longest, timing::kWatchUsualInterval), longest);
  }
  const Nanos now = outcome.inspection.time_ns;
  steps_.OnInspection(outcome.inspection);
  std::vector<SuspectedPoll> polls = source_.Questions().polls;
  std::erase_if(polls, [&](const SuspectedPoll& poll) { return steps_.Steps(poll.tid); });
  if (trace_policy_.Update(now, polls)) source_.Trace(trace_policy_.traces());
  next_inspection_ =
      std::min({now + interval, trace_policy_.next_inspection(), NextWaitAtThreshold(outcome.inspection, threshold_)});
  scheduler_.OnInspection(outcome.inspection, outcome.cost, trace_policy_.next_doubt());
  scheduler_.InspectBy(trace_policy_.next_inspection());
  has_finding_ = !outcome.findings.empty();
  UpdateSteady(now);
}

absl::Status WatchMode::OnWake() {
  const Nanos now = clock_.Now();
  if (now < next_count_) return absl::OkStatus();
  next_count_ = now + timing::kStepCountInterval;
  steps_.OnCounts(now, source_.CountSteps());
  if (steps_.stepping() && now >= next_scan_) {
    const absl::StatusOr<ThreadScan> scan = source_.ScanThreads();
    if (!scan.ok()) return scan.status();
    scheduler_.OnScan(now, scan->threads);
    next_scan_ = now + timing::kScanInterval;
  }
  UpdateSteady(now);
  return absl::OkStatus();
}

void WatchMode::UpdateSteady(Nanos now) {
  const bool steady = steps_.steady(now) && !has_finding_;
  if (std::exchange(steady_, steady) != steady) source_.ArmOnlyHistories(steady);
}

}  // namespace torchbpf
