// What differs between the commands that use the monitor.
#pragma once

#include <limits>
#include <vector>

#include "absl/status/status.h"
#include "torchbpf/finding.h"

namespace torchbpf {

inline constexpr Nanos kNever = std::numeric_limits<Nanos>::max();
inline constexpr size_t kInspectionsInAnIncident = 4;

struct MonitorSettings {
  Nanos threshold = 0;
  size_t inspections_kept = 2;  // At least 2.
  // Whether a finding that one inspection suggests, or a change that one inspection shows, gets a second inspection at
  // once.
  bool quick_second_inspection = true;
  // Without it no report stands from one inspection to the next, and the client gets Changes::progress.
  bool keeps_report = true;
  // Whether a wait that a group's timeout is about to end is a stall, though it is short of the threshold.
  bool heeds_timeouts = true;
  bool tracks_progress = false;
  bool ends_with_job = true;
  bool analyses = true;  // Without it there are no findings and no report, whatever the above say.
};

// The references last for the call that is given them.
struct InspectionOutcome {
  const Inspection& inspection;
  const std::vector<Finding>& findings;  // Those that hold in this inspection and the one before.
  int number = 0;                        // From 1.
  Nanos cost = 0;                        // In CPU time, with its analysis and what the client did about it.
};

// Arms probes and says when the regular inspections are due. The monitor may inspect sooner, and then tells it so too.
class Mode {
 public:
  virtual ~Mode() = default;

  virtual MonitorSettings settings() const = 0;

  // Before the first inspection, which is taken at once.
  virtual void Start() {}
  virtual void AfterInspection(const InspectionOutcome& outcome) = 0;
  virtual Nanos next_inspection() const = 0;
  // Whether the monitor is to end, although the job goes on.
  virtual bool finished() const { return false; }

  // Called whenever the monitor wakes, and by `next_wake()` at the latest. It may bring the next inspection forward.
  virtual absl::Status OnWake() { return absl::OkStatus(); }
  virtual Nanos next_wake() const { return kNever; }
};

}  // namespace torchbpf
