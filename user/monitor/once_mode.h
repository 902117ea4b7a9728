#pragma once

#include <optional>

#include "monitor/clock.h"
#include "monitor/inspection_source.h"
#include "monitor/mode.h"
#include "monitor/trace_policy.h"

namespace torchbpf {

// `watch --once` and `dump`. It finishes once a finding is confirmed or nothing could become one, and at the latest
// a second past the threshold. It plants no uprobes, and arms nothing at all if two inspections give a verdict.
class OnceMode : public Mode {
 public:
  OnceMode(InspectionSource& source, const Clock& clock, Nanos threshold)
      : source_(source), clock_(clock), threshold_(threshold), trace_policy_(threshold, /*patience=*/0) {}

  MonitorSettings settings() const override {
    return {.threshold = threshold_, .quick_second_inspection = false, .heeds_timeouts = false};
  }
  void AfterInspection(const InspectionOutcome& outcome) override;
  Nanos next_inspection() const override { return next_inspection_; }
  bool finished() const override { return finished_; }

  Nanos deadline() const { return deadline_; }

 private:
  bool Confirmed(const InspectionOutcome& outcome) const;
  bool OthersMayJoin(const InspectionOutcome& outcome);
  bool NothingCouldBecomeAFinding(const InspectionOutcome& outcome);
  void UpdateTraces(Nanos now);

  InspectionSource& source_;
  const Clock& clock_;
  Nanos threshold_;
  TracePolicy trace_policy_;
  Nanos start_ = 0;
  Nanos deadline_ = 0;
  Nanos next_inspection_ = 0;
  // Only what was already waiting at this inspection is waited for; a busy job always has some newer wait.
  std::optional<Nanos> baseline_;
  bool asked_for_others_ = false;
  std::optional<Nanos> traced_since_;
  bool finished_ = false;
};

}  // namespace torchbpf
