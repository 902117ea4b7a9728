#include "monitor/daemon_mode.h"

#include <algorithm>
#include <set>

#include "monitor/timing.h"

namespace torchbpf {
namespace {

// The inspections before a standstill take at most a tenth of a core.
constexpr int kCostsBetweenCloseInspections = 10;

}  // namespace

MonitorSettings DaemonMode::settings() const {
  return {.threshold = threshold_,
          .inspections_kept = kInspectionsInAnIncident,
          .keeps_report = false,
          .tracks_progress = true,
          .ends_with_job = false};
}

absl::Status DaemonMode::Scan() {
  const absl::StatusOr<ThreadScan> scan = source_.ScanThreads();
  if (!scan.ok()) return scan.status();
  const Nanos now = clock_.Now();
  if (scan->new_job) scheduler_.OnNewJob(now);
  scheduler_.OnScan(now, scan->threads);
  next_scan_ = now + timing::kScanInterval;
  return absl::OkStatus();
}

void DaemonMode::OnProgress(const Inspection& inspection, const Report& report) {
  std::set<int> looping;
  for (const Thread& thread : inspection.threads) {
    if (thread.loops && !thread.library_thread) looping.insert(thread.pid);
  }
  const Nanos begins = std::max(threshold_ - timing::kStillPastThreshold, threshold_ / 2);
  const Nanos ends = threshold_ + timing::kStillPastThreshold;
  next_check_ = kNever;
  for (const JobProgress& job : report.jobs) {
    const auto loops = [&](int pid) { return looping.contains(pid); };
    if (job.has_finding || job.state == ProgressState::kIdle || std::ranges::none_of(job.pids, loops)) continue;
    // Another thread may count for the job in one inspection and not in the next.
    Nanos of_main_threads = ends;
    for (const int pid : job.pids) {
      of_main_threads = std::min(of_main_threads, report.processes.at(pid).quiet_ns.value_or(ends));
    }
    for (const Nanos quiet : {job.quiet_ns, of_main_threads}) {
      if (quiet < ends) next_check_ = std::min(next_check_, inspection.time_ns + begins - quiet);
    }
  }
}

void DaemonMode::AfterInspection(const InspectionOutcome& outcome) {
  const Nanos now = outcome.inspection.time_ns;
  if (trace_policy_.Update(now, source_.Questions().polls, next_check_ <= now)) source_.Trace(trace_policy_.traces());
  scheduler_.OnInspection(outcome.inspection, outcome.cost, trace_policy_.next_doubt());
  scheduler_.InspectBy(trace_policy_.next_inspection());
  const Nanos soon = now + std::max(timing::kShortestWhileTracing, kCostsBetweenCloseInspections * outcome.cost);
  scheduler_.InspectBy(std::max(next_check_, soon));
}

}  // namespace torchbpf
