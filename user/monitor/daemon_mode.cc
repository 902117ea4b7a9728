#include "monitor/daemon_mode.h"

#include "monitor/timing.h"

namespace torchbpf {
namespace {

constexpr size_t kLooksInAnIncident = 4;

}  // namespace

MonitorSettings DaemonMode::settings() const {
  return {.threshold = threshold_,
          .looks_kept = kLooksInAnIncident,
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

void DaemonMode::AfterLook(const LookOutcome& outcome) {
  if (trace_policy_.Update(outcome.look.time_ns, source_.Questions().polls)) source_.Trace(trace_policy_.traces());
  scheduler_.OnLook(outcome.look, outcome.cost, trace_policy_.next_doubt());
  scheduler_.LookBy(trace_policy_.next_look());
}

}  // namespace torchbpf
