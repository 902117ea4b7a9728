// Decides what is saved. A job has one incident for as long as its trouble lasts, which is brought up to date as its
// hangs change and when it dies.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "daemon/incidents.h"
#include "daemon/job_deaths.h"
#include "monitor/finding_tracker.h"

namespace torchbpf {

class Recorder {
 public:
  struct Listener {
    std::function<void(absl::string_view line)> log;
    // For each new cause. `path` is empty if the incident could not be saved.
    std::function<void(const Snapshot& incident, FindingKind kind, const std::string& path)> on_finding;
  };

  // Both have to outlive it. Without a store, hangs are only announced.
  Recorder(IncidentStore* store, const Jobs& jobs, Listener listener)
      : store_(store), jobs_(jobs), listener_(std::move(listener)) {}

  // Between inspections, and before OnInspection. See JobDeaths.
  void OnExit(const Snapshot& history, const exit_record& record, int64_t unix_ms, const ErrorReader& last_error) {
    deaths_.OnExit(history, record, unix_ms, last_error);
  }

  // `still` is as StillJobs gives it, and `waiting` as ProgressTracker does.
  void OnInspection(const Snapshot& history, const std::list<Hang>& hangs, const HangChanges& changes,
                    const std::map<std::string, Nanos>& still, const std::vector<int>& waiting);

  // This host's share of a job of many, whose ranks here have stopped.
  void SaveShare(const Snapshot& history, int pid);

  // For one that was saved by someone else. The job's death is added to it, as to those of SaveShare.
  void NoteShare(const IncidentName& name) { shares_[name.job] = name; }

  // Has the next inspection saved for each job that still hangs.
  void SaveAnew();

  // Tries again to save what could not be.
  void SaveKept();

  // Saves the deaths that are under way.
  void Finish();

  Nanos next_inspection() const { return deaths_.next_inspection(); }

 private:
  struct Episode {
    std::optional<IncidentName> name;  // Once it has been saved.
    std::set<int> saved_hangs;
    std::set<std::pair<int, FindingKind>> announced;  // By the id of a hang.
    std::set<std::string> causes;
    bool outdated = false;
    bool in_background = false;  // All of its hangs were, when they were last found.
    bool predates_death = false;
    Nanos next_update = 0;
    Nanos pause = 0;
  };

  void RecordHangs(const Snapshot& history, const WatchedJob& job, const std::vector<const Hang*>& hangs,
                   const HangChanges& changes);
  void RecordStandstill(const Snapshot& history, const WatchedJob& job, Nanos quiet);
  void RecordDeath(const JobDeath& death);
  Snapshot IncidentOf(const Snapshot& history, const WatchedJob& job, const std::vector<const Hang*>& hangs) const;
  absl::StatusOr<std::string> Save(const WatchedJob& job, const char* kind, const Snapshot& incident,
                                   std::optional<IncidentName>& name);

  IncidentStore* store_;
  const Jobs& jobs_;
  Listener listener_;
  JobDeaths deaths_;
  std::map<std::string, Episode> episodes_;     // By job.
  std::map<std::string, IncidentName> shares_;  // By job, while they show what it still does.
};

}  // namespace torchbpf
