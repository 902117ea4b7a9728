// This host's part in a job of many, from when its ranks have stopped until they move on. See notices.h.
#pragma once

#include <map>
#include <optional>

#include "daemon/host_judge.h"
#include "daemon/jobs.h"

namespace torchbpf {

class JobStop {
 public:
  struct Circumstances {
    const std::set<int>& own_ranks;  // Their pids.
    bool outdated = false;           // The share that was saved is.
    bool suspended = false;
    bool may_confirm = false;  // As for HostJudge.
  };

  // `pid` is the rank that ProgressTracker knows it by. The references have to outlive it.
  JobStop(SharedFolder& folder, IncidentStore& store, const WatchedJob& job, int pid, Nanos kill_after, Nanos now);

  // For each inspection, before anything else is made of it: the inspection may show what an order to end has led to.
  void ReadNotices(Nanos now);
  // Then saves the share if that is outdated or has been asked for, and judges if this is the host to do so.
  std::optional<MergedVerdict> OnInspection(const Snapshot& history, const Circumstances& circumstances);
  void Leave();

  int pid() const { return pid_; }
  // The last share that was part of a finding, or else the latest.
  IncidentName incident() const { return evidence_.value_or(share_); }
  // The judge's verdict, if a recent one covers this host.
  const std::optional<Notice>& verdict() const { return verdict_; }
  bool had_finding() const { return evidence_.has_value(); }
  // Of the last attempt to write to the folder.
  const absl::Status& trouble() const { return trouble_.ok() && judge_ ? judge_->trouble() : trouble_; }

 private:
  struct Question {
    std::string name;
    Nanos seen_at = 0;
    bool answered = false;
  };

  void KeepAsEvidence(const Notice& notice);
  void Share(const Snapshot& history, size_t own_ranks);

  SharedFolder& folder_;
  IncidentStore& store_;
  JobLabels labels_;
  int pid_;
  Nanos kill_after_;
  Nanos began_at_;
  IncidentName share_;
  std::string saved_;  // What is in it.
  // A copy of it, as a later one may show only what has followed from the hang, such as a timeout.
  std::optional<IncidentName> evidence_;
  bool evidence_is_saved_ = false;
  std::string judged_;  // As the notice had it when that copy was made.
  Notices notices_;
  bool outdated_ = true;
  absl::Status trouble_;
  std::map<std::string, Question> questions_;  // By judge.
  std::optional<Notice> verdict_;
  std::optional<HostJudge> judge_;
};

}  // namespace torchbpf
