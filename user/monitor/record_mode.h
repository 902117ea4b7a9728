#pragma once

#include <algorithm>

#include "base/time.h"
#include "monitor/clock.h"
#include "monitor/mode.h"

namespace torchbpf {

// `slow` and `flamegraph`, while they record. Looks only name the recording's threads and waits, so they are rare and
// are not analysed. The time counts from the end of the first, and the last comes when it is up.
class RecordMode : public Mode {
 public:
  RecordMode(const Clock& clock, Nanos duration, int costs_between_looks)
      : clock_(clock), duration_(duration), costs_between_looks_(costs_between_looks) {}

  MonitorSettings settings() const override { return {.analyses = false}; }
  void AfterLook(const LookOutcome& outcome) override;
  Nanos next_look() const override { return std::min(next_look_, start_ + duration_); }
  bool finished() const override { return finished_; }

  Nanos elapsed() const { return clock_.Now() - start_; }
  // For when the recording has met a thread whose stack cannot be read until the next look.
  void LookSoon();
  void EndNow() { duration_ = std::min(duration_, elapsed()); }

 private:
  const Clock& clock_;
  Nanos duration_;
  int costs_between_looks_;
  Nanos start_ = 0;
  Nanos looked_at_ = 0;
  Nanos next_look_ = 0;
  LookCost cost_;
  bool finished_ = false;
};

}  // namespace torchbpf
