#pragma once

#include "base/time.h"
#include "monitor/look_source.h"
#include "monitor/mode.h"
#include "monitor/trace_policy.h"

namespace torchbpf {

// `watch` and `run`. The probes are armed by the second look, and looks go on for as long as the job does.
class WatchMode : public Mode {
 public:
  // With `saves`, the monitor keeps what an incident needs.
  WatchMode(LookSource& source, Nanos threshold, bool saves = false)
      : source_(source), threshold_(threshold), saves_(saves), trace_policy_(threshold) {}

  MonitorSettings settings() const override {
    return {.threshold = threshold_, .looks_kept = saves_ ? kLooksInAnIncident : 2};
  }
  void AfterLook(const LookOutcome& outcome) override;
  Nanos next_look() const override { return next_look_; }

 private:
  LookSource& source_;
  Nanos threshold_;
  bool saves_;
  TracePolicy trace_policy_;
  Nanos next_look_ = 0;
  LookCost cost_;
};

}  // namespace torchbpf
