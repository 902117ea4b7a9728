// Times for how long a job has been one that may be ended.
#pragma once

#include <algorithm>
#include <optional>
#include <utility>

#include "monitor/ruling.h"
#include "monitor/timing.h"

namespace torchbpf {

class Countdown {
 public:
  // For each inspection. With a `limit` of 0 it never runs out.
  void OnInspection(Nanos now, Nanos limit) {
    const Nanos passed = std::min(now - std::exchange(last_inspection_, now), timing::kMostCountedBetweenInspections);
    if (stood_) *stood_ += passed;
    if (limit == 0 || stood_ < limit) {
      ran_out_at_.reset();
    } else if (!ran_out_at_) {
      ran_out_at_ = now;
    }
  }

  // `since` is a time before all the inspections that the ruling rests on. Returns whether it confirms the end.
  bool OnRuling(const Ruling& ruling, Nanos since) {
    // It may have moved, and stopped again, between two rulings.
    if (!ruling.may_end || stood_ > ruling.quiet_ns + timing::kMostCountedBetweenInspections) Restart();
    if (ruling.may_end && !stood_) stood_ = 0;
    return ran_out_at_ && since >= *ran_out_at_;
  }

  void Restart() { stood_ = ran_out_at_ = std::nullopt; }
  bool is_within(Nanos margin, Nanos limit) const { return limit != 0 && stood_ >= limit - margin; }
  bool has_run_out() const { return ran_out_at_.has_value(); }

 private:
  Nanos last_inspection_ = 0;
  std::optional<Nanos> stood_;
  std::optional<Nanos> ran_out_at_;
};

}  // namespace torchbpf
