#pragma once

#include <algorithm>

#include "base/time.h"
#include "monitor/clock.h"
#include "monitor/mode.h"

namespace torchbpf {

// `slow` and `flamegraph`, while they record. Inspections only name the recording's threads and waits, so they are rare
// and are not analysed. The time counts from the end of the first, and the last comes when it is up.
class RecordMode : public Mode {
 public:
  RecordMode(const Clock& clock, Nanos duration, int costs_between_inspections)
      : clock_(clock), duration_(duration), costs_between_inspections_(costs_between_inspections) {}

  MonitorSettings settings() const override { return {.analyses = false}; }
  void AfterInspection(const InspectionOutcome& outcome) override;
  Nanos next_inspection() const override { return std::min(next_inspection_, start_ + duration_); }
  bool finished() const override { return finished_; }

  Nanos elapsed() const { return clock_.Now() - start_; }
  // For when the recording has met a thread whose stack cannot be read until the next inspection.
  void InspectSoon();
  void EndNow() { duration_ = std::min(duration_, elapsed()); }

 private:
  const Clock& clock_;
  Nanos duration_;
  int costs_between_inspections_;
  Nanos start_ = 0;
  Nanos inspected_at_ = 0;
  Nanos next_inspection_ = 0;
  InspectionCost cost_;
  bool finished_ = false;
};

}  // namespace torchbpf
