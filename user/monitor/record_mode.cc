#include "monitor/record_mode.h"

#include <algorithm>

#include "monitor/timing.h"

namespace torchbpf {

void RecordMode::AfterLook(const LookOutcome& outcome) {
  looked_at_ = clock_.Now();
  // The first opens the job's libraries, so it says nothing of what the others will cost.
  if (outcome.number == 1) {
    start_ = looked_at_;
  } else {
    cost_.Add(outcome.cost);
    finished_ = elapsed() >= duration_;
  }
  next_look_ = looked_at_ + std::max(timing::kRecordingShortestInterval, costs_between_looks_ * cost_.usual());
}

void RecordMode::LookSoon() {
  next_look_ = std::min(next_look_, looked_at_ + timing::kCostsBetweenUrgentLooks * cost_.usual());
}

}  // namespace torchbpf
