// Does for the job that Follow watches what its Actions ask for.
#pragma once

#include <optional>
#include <set>

#include "daemon/job_stop.h"
#include "daemon/responder.h"
#include "monitor/own_processes.h"
#include "torchbpf/engine.h"

namespace torchbpf::engine {

class Actor {
 public:
  // The source and the hooks have to outlive it.
  Actor(HostSource& source, const JobOptions& job, const FollowHooks& hooks);

  void OnInspection(const Monitor& monitor, const Changes& changes);
  // Returns when it should be called again.
  Nanos BetweenInspections(const Snapshot& history) { return responder_.Tend(history); }
  void Finish(const Snapshot& history);

  // Whether it has called `end_job`. What befalls the job from then on is not worth recording.
  bool has_ended_job() const { return ended_; }

 private:
  // A finding of this host alone, which the verdict on all hosts is likely to have too.
  struct Held {
    Snapshot incident;
    FindingKind kind{};
    std::string path;
    Nanos until = 0;
  };

  // Without a folder, each `run` of a host ends its own ranks in its own time. The first leaves the others no finding.
  struct NearEnd {
    std::string hang;
    Nanos seen_at = 0;
    size_t other_ranks = 0;
  };

  bool FollowsAnotherRun(const Ruling& ruling, const Report& report, const Inspection& inspection);
  void OnFinding(const Snapshot& incident, FindingKind kind, const std::string& path);
  void ReleaseHeld(Nanos now);
  bool UpdateStop(const Inspection& inspection, const Report& report);
  void EndStop();
  void DropShares(const std::function<bool(int pid)>& is_well);
  void JudgeWithOtherHosts(const Snapshot& history, const Report& report, bool outdated);
  void Explain(const Ruling& ruling, Nanos threshold);
  std::string WhatWouldShowAllRanks() const;
  bool ObeyOrder(const Inspection& inspection);
  void End(const Inspection& inspection, const std::string& hang, const Report* report);

  const FollowHooks& hooks_;
  const Actions& actions_;
  std::optional<SharedFolder> folder_;
  std::optional<IncidentStore> store_;
  Responder responder_;
  std::map<int, SampledTime> sampled_;
  OwnProcesses own_;
  ProgressTracker progress_;
  Countdown countdown_;
  std::optional<NearEnd> near_end_;
  std::optional<JobStop> stop_;
  std::optional<MergedVerdict> merged_;  // The latest of this stop, on the host that judges.
  std::set<FindingKind> announced_;      // In this stop. The culprits of one hang may change lines, and take turns.
  std::vector<Held> held_;
  // Those of stops without a finding, each with the pid of a rank. They go once it is known that all was well.
  std::vector<std::pair<IncidentName, int>> shares_;
  std::set<std::string> said_;
  bool ended_ = false;
};

}  // namespace torchbpf::engine
