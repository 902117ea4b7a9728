#pragma once

#include "base/time.h"
#include "monitor/clock.h"
#include "monitor/inspection_scheduler.h"
#include "monitor/inspection_source.h"
#include "monitor/mode.h"
#include "monitor/step_tracker.h"
#include "monitor/trace_policy.h"

namespace torchbpf {

// `watch` and `run`. The probes are armed by the second inspection, and inspections go on for as long as the job does.
// While it trains steadily and has no finding, they come only when a scan of its threads gives a reason, as the
// daemon's do.
class WatchMode : public Mode {
 public:
  // With `saves`, the monitor keeps what an incident needs.
  WatchMode(InspectionSource& source, const Clock& clock, Nanos threshold, bool saves = false)
      : source_(source),
        clock_(clock),
        threshold_(threshold),
        saves_(saves),
        trace_policy_(threshold),
        scheduler_(threshold, timing::kSteadyLongestInterval) {}

  MonitorSettings settings() const override {
    return {.threshold = threshold_, .inspections_kept = saves_ ? kInspectionsInAnIncident : 2};
  }
  void AfterInspection(const InspectionOutcome& outcome) override;
  Nanos next_inspection() const override { return steady_ ? scheduler_.next_inspection() : next_inspection_; }
  absl::Status OnWake() override;
  Nanos next_wake() const override { return next_count_; }

 private:
  void UpdateSteady(Nanos now);

  InspectionSource& source_;
  const Clock& clock_;
  Nanos threshold_;
  bool saves_;
  TracePolicy trace_policy_;
  Nanos next_inspection_ = 0;
  InspectionCost cost_;

  StepTracker steps_;
  InspectionScheduler scheduler_;
  Nanos next_count_ = 0;
  Nanos next_scan_ = 0;
  bool has_finding_ = false;
  bool steady_ = false;
};

}  // namespace torchbpf
