#include "monitor/inspection_scheduler.h"

#include <sys/syscall.h>

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "monitor/timing.h"

namespace torchbpf {
namespace {

constexpr size_t kGenerationSize = 4096;

Nanos PauseAfterNewChange(Nanos cost) {
  return std::min(timing::kCostsBetweenNewChanges * cost, timing::kMostBetweenNewChanges);
}

}  // namespace

InspectionScheduler::Pace InspectionScheduler::PaceOf(const scan_record& record, const Past& past, Nanos elapsed) {
  const bool asleep = (record.flags & SCAN_ASLEEP) != 0;
  if (record.sleeps == past.sleeps) return asleep && past.asleep ? Pace::kAsleep : Pace::kNeverSleeping;
  return static_cast<Nanos>(record.cpu_ns - past.cpu_ns) * timing::kMostlyAsleepRatio < elapsed ? Pace::kMostlyAsleep
                                                                                                : Pace::kWorking;
}

void InspectionScheduler::OnChange(Nanos now, const scan_record& record, Pace pace) {
  const bool asleep = pace == Pace::kAsleep;
  const uint64_t change = Fingerprint(pace, asleep ? record.place : record.tid);
  if (familiar_.size() >= kGenerationSize) familiar_before_ = std::exchange(familiar_, {});
  if (familiar_.insert(change).second && !familiar_before_.contains(change)) {
    saw_something_new_ = true;
    InspectBy(std::max(
        now, last_inspection_ + std::max(timing::kLeastBetweenNewChanges, PauseAfterNewChange(cost_.usual()))));
    return;
  }
  // Only a sleep with no timeout can close a deadlock. The others can wait for the next regular inspection.
  const bool timed = record.syscall == SYS_futex ? record.timeout != 0 : record.syscall == SYS_clock_nanosleep;
  if (!asleep || !timed) {
    InspectBy(std::max(now, last_inspection_ + timing::kCostsBetweenFamiliarChanges * cost_.usual()));
  }
}

void InspectionScheduler::OnScan(Nanos now, const std::vector<scan_record>& records) {
  const Nanos elapsed = now - std::exchange(last_scan_, now);
  ++scans_;
  size_t watched = 0;
  for (const scan_record& record : records) {
    if ((record.flags & SCAN_WATCHED) == 0) continue;
    ++watched;
    const auto [slot, is_new] = threads_.try_emplace(record.tid);
    const Pace pace = is_new ? Pace::kNew : PaceOf(record, slot->second, elapsed);
    if (pace != slot->second.pace && pace != Pace::kWorking) OnChange(now, record, pace);
    const Nanos since = pace == Pace::kAsleep ? slot->second.since : now;
    slot->second = {record.sleeps, record.cpu_ns, pace, (record.flags & SCAN_ASLEEP) != 0, scans_, since};
    // However familiar its place is, a wait that is about to pass the threshold may be a stall.
    const Nanos old_at = since + threshold_;
    if (pace == Pace::kAsleep && record.syscall != SYS_clock_nanosleep && old_at > last_inspection_ &&
        old_at < now + timing::kScanInterval) {
      InspectBy(std::max(old_at, last_inspection_ + timing::kLeastBetweenThresholdInspections));
    }
  }
  if (threads_.size() == watched) return;
  // An exit can leave others waiting, or end a job.
  absl::erase_if(threads_, [this](const auto& thread) { return thread.second.seen_in != scans_; });
  InspectBy(watched == 0 ? now
                         : std::max(now, last_inspection_ + timing::kCostsBetweenFamiliarChanges * cost_.usual()));
}

void InspectionScheduler::OnInspection(const Inspection& inspection, Nanos cost, Nanos follow_up) {
  cost_.Add(cost);
  last_inspection_ = inspection.time_ns;
  const Nanos interval = std::clamp(threshold_ / timing::kDaemonInspectionsPerThreshold,
                                    timing::kDaemonShortestInterval, timing::kDaemonLongestInterval);
  const Nanos affordable = std::min(timing::kCostsBetweenRegularInspections * cost_.usual(), longest_);
  next_inspection_ = inspection.time_ns +
                     (inspection.threads.empty() ? timing::kDaemonLongestInterval : std::max(interval, affordable));
  if (std::exchange(saw_something_new_, false)) {
    InspectBy(std::max(follow_up, inspection.time_ns + PauseAfterNewChange(cost_.usual())));
  }
  const auto by_threshold = [&](Nanos age) {
    if (age < threshold_) {
      InspectBy(inspection.time_ns + std::max(threshold_ - age + timing::kPastThreshold,
                                              std::min(timing::kLeastBetweenThresholdInspections, interval)));
    }
  };
  for (const Thread& thread : inspection.threads) {
    if (thread.task) by_threshold(thread.task->age_ns);
    // Any wait may become a finding by what lies behind it, and the job may come to stand still.
    if (const Nanos quiet = thread.quiet_ns.value_or(0); !thread.library_thread && 2 * quiet >= threshold_) {
      by_threshold(std::min(quiet, thread.wait ? thread.wait->age_ns : quiet));
      if (thread.tid == thread.pid) by_threshold(quiet - timing::kStillPastThreshold);
    }
    if (!thread.wait || !thread.wait->must_end) continue;
    // Every inspection of a healthy job finds such waits. One that lasts shows in the scans, or stops the steps.
    if (thread.wait->first_seen_ns == inspection.time_ns && thread.wait->age_ns < timing::kScanInterval &&
        !thread.wait->polls && (thread.state == ThreadState::kSleeping || thread.tid == thread.pid)) {
      continue;
    }
    by_threshold(std::min(thread.wait->age_ns,
                          inspection.resources[thread.wait->resource].unchanged_ns.value_or(thread.wait->age_ns)));
  }
}

}  // namespace torchbpf
