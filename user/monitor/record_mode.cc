#include "monitor/record_mode.h"

#include <algorithm>

#include "monitor/timing.h"

namespace torchbpf {

void RecordMode::AfterInspection(const InspectionOutcome& outcome) {
  inspected_at_ = clock_.Now();
  // The first opens the job's libraries, so it says nothing of what the others will cost.
  if (outcome.number == 1) {
    start_ = inspected_at_;
  } else {
    cost_.Add(outcome.cost);
    finished_ = elapsed() >= duration_;
  }
  next_inspection_ =
      inspected_at_ + std::max(timing::kRecordingShortestInterval, costs_between_inspections_ * cost_.usual());
}

void RecordMode::InspectSoon() {
  next_inspection_ = std::min(next_inspection_, inspected_at_ + timing::kCostsBetweenUrgentInspections * cost_.usual());
}

}  // namespace torchbpf
