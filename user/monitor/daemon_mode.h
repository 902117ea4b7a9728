#pragma once

#include "monitor/clock.h"
#include "monitor/inspection_scheduler.h"
#include "monitor/inspection_source.h"
#include "monitor/mode.h"
#include "monitor/trace_policy.h"

namespace torchbpf {

// `daemon`. It scans the host's threads often, inspects seldom, and traces only while a wait is in doubt.
class DaemonMode : public Mode {
 public:
  DaemonMode(InspectionSource& source, const Clock& clock, Nanos threshold)
      : source_(source),
        clock_(clock),
        threshold_(threshold),
        scheduler_(threshold, threshold / 2),
        trace_policy_(threshold) {}

  MonitorSettings settings() const override;
  void Start() override { source_.FollowLifecycle(); }
  void AfterInspection(const InspectionOutcome& outcome) override;
  Nanos next_inspection() const override { return scheduler_.next_inspection(); }
  absl::Status OnWake() override { return clock_.Now() >= next_scan_ ? Scan() : absl::OkStatus(); }
  Nanos next_wake() const override { return next_scan_; }

  // Scans now, whether or not one is due.
  absl::Status Scan();
  // With the report on each inspection, before AfterInspection. A job whose threads keep waking is traced and inspected
  // closely before it is said to stand still, as its only sign of progress may be that it gets a lock.
  void OnProgress(const Inspection& inspection, const Report& report);
  void InspectBy(Nanos time) { scheduler_.InspectBy(time); }
  Nanos time_traced() const { return trace_policy_.total(clock_.Now()); }

 private:
  InspectionSource& source_;
  const Clock& clock_;
  Nanos threshold_;
  InspectionScheduler scheduler_;
  TracePolicy trace_policy_;
  Nanos next_scan_ = 0;
  Nanos next_check_ = kNever;  // When the first such check is due. It is in the past while one lasts.
};

}  // namespace torchbpf
