#pragma once

#include "monitor/clock.h"
#include "monitor/look_scheduler.h"
#include "monitor/look_source.h"
#include "monitor/mode.h"
#include "monitor/trace_policy.h"

namespace torchbpf {

// `daemon`. It scans the host's threads often, looks seldom, and traces only while a wait is in doubt.
class DaemonMode : public Mode {
 public:
  DaemonMode(LookSource& source, const Clock& clock, Nanos threshold)
      : source_(source), clock_(clock), threshold_(threshold), scheduler_(threshold), trace_policy_(threshold) {}

  MonitorSettings settings() const override;
  void Start() override { source_.FollowLifecycle(); }
  void AfterLook(const LookOutcome& outcome) override;
  Nanos next_look() const override { return scheduler_.next_look(); }
  absl::Status OnWake() override { return clock_.Now() >= next_scan_ ? Scan() : absl::OkStatus(); }
  Nanos next_wake() const override { return next_scan_; }

  // Scans now, whether or not one is due.
  absl::Status Scan();
  // With the report on each look, before AfterLook. A job whose threads keep waking is traced and looked at closely
  // before it is said to stand still, as its only sign of progress may be that it gets a lock.
  void OnProgress(const Look& look, const Report& report);
  void LookBy(Nanos time) { scheduler_.LookBy(time); }
  Nanos time_traced() const { return trace_policy_.total(clock_.Now()); }

 private:
  LookSource& source_;
  const Clock& clock_;
  Nanos threshold_;
  LookScheduler scheduler_;
  TracePolicy trace_policy_;
  Nanos next_scan_ = 0;
  Nanos next_check_ = kNever;  // When the first such check is due. It is in the past while one lasts.
};

}  // namespace torchbpf
