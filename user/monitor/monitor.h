// The one loop that inspects jobs. It touches the machine only through an InspectionSource, a Clock and its client.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "monitor/clock.h"
#include "monitor/finding_tracker.h"
#include "monitor/inspection_source.h"
#include "monitor/mode.h"
#include "monitor/progress_tracker.h"

namespace torchbpf {

class Monitor;

// What one inspection has changed.
struct Changes {
  HangChanges hangs;
  // Monitor::report() is the first, or differs from the last one of which this was said in its hangs, its gaps,
  // or whether the job stands still.
  bool report = false;
  std::vector<int> jobs_without_progress;  // As ProgressTracker::Update gives them.
  // In a mode that keeps no report: that of the last two inspections, without its findings. Empty at the first
  // inspection.
  Report progress;
};

// The command that runs a monitor. An error from it, or from the source, goes to OnFailure.
class MonitorClient {
 public:
  virtual ~MonitorClient() = default;

  // After every inspection, the first included.
  virtual absl::Status OnInspection(const Monitor& monitor, const Changes& changes) = 0;

  // Passes the time until the clock reads `until`, which it may already. It may return sooner, and has to when either
  // of the two below becomes true. It may call Monitor::InspectNow.
  virtual absl::Status Wait(Monitor& monitor, Nanos until) = 0;

  // After an error, unless nothing has worked for long. To have the monitor try again, it pauses and returns OK.
  virtual absl::Status OnFailure(const absl::Status& error) { return error; }

  virtual bool ShouldStop() = 0;
  // For a client that knows better than "no thread is left", as the job's parent does. Once true, it stays so.
  virtual bool JobHasEnded() { return false; }
  // Whether it is known to have exited with 0. That speaks for those of its processes whose status was not recorded.
  virtual bool JobHasSucceeded() { return false; }
};

class Monitor {
 public:
  // All four have to outlive it.
  Monitor(Mode& mode, InspectionSource& source, const Clock& clock, MonitorClient& client);

  // Returns when the mode has finished, the job has ended or the client says stop. Short of an error, there have then
  // been two inspections. Call it once.
  absl::Status Run();

  // Takes an inspection out of turn, which counts like any other. Not from within OnInspection.
  absl::Status InspectNow();

  // The latest inspections, oldest first.
  const Snapshot& history() const& { return history_; }
  Snapshot history() && { return std::move(history_); }
  int inspections_taken() const { return inspections_taken_; }

  const std::list<Hang>& hangs() const { return findings_.current(); }
  const ProgressTracker& progress() const { return progress_; }
  // The verdict that stands: that of the last two inspections, less any change that awaits a second inspection. A
  // finding that has ended with its job stays in it. It is empty before the second inspection, and in a mode that keeps
  // none.
  const Report& report() const { return report_; }
  // The Hang::id of each of its findings.
  const std::vector<int>& finding_ids() const { return finding_ids_; }
  // Whether the job has ended, and each of its hangs has been found to have cleared or to have ended with it.
  bool job_ended() const { return job_over_ && hangs().empty() && !findings_.awaits_status(); }

 private:
  using HidingGaps = std::set<std::pair<std::string, int>>;  // Codes and pids.

  bool Finished();
  Nanos NextInspection() const { return std::min(mode_.next_inspection(), extra_inspection_); }
  bool UpdateReport(Report report, const HangChanges& changes);
  void ListFindings();
  void PlanExtraInspection(Nanos now, const std::vector<Finding>& suspected);

  Mode& mode_;
  InspectionSource& source_;
  const Clock& clock_;
  MonitorClient& client_;
  MonitorSettings settings_;

  Snapshot history_;
  int inspections_taken_ = 0;
  FindingTracker findings_;
  ProgressTracker progress_;
  Report report_;
  std::vector<int> finding_ids_;
  std::vector<Hang> ended_hangs_;
  std::optional<HidingGaps> unconfirmed_gaps_;
  Nanos extra_inspection_ = kNever;
  bool hurried_ = false;
  bool job_over_ = false;
  bool stands_still_ = false;
};

}  // namespace torchbpf
