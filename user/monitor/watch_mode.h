#pragma once

#include "base/time.h"
#include "monitor/inspection_source.h"
#include "monitor/mode.h"
#include "monitor/trace_policy.h"

namespace torchbpf {

// `watch` and `run`. The probes are armed by the second inspection, and inspections go on for as long as the job does.
class WatchMode : public Mode {
 public:
  // With `saves`, the monitor keeps what an incident needs.
  WatchMode(InspectionSource& source, Nanos threshold, bool saves = false)
      : source_(source), threshold_(threshold), saves_(saves), trace_policy_(threshold) {}

  MonitorSettings settings() const override {
    return {.threshold = threshold_, .inspections_kept = saves_ ? kInspectionsInAnIncident : 2};
  }
  void AfterInspection(const InspectionOutcome& outcome) override;
  Nanos next_inspection() const override { return next_inspection_; }

 private:
  InspectionSource& source_;
  Nanos threshold_;
  bool saves_;
  TracePolicy trace_policy_;
  Nanos next_inspection_ = 0;
  InspectionCost cost_;
};

}  // namespace torchbpf
