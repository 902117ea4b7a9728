#include "engine/actor.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "analysis/analysis.h"
#include "base/time.h"
#include "host/timed_reads.h"
#include "snapshot/unseen.h"

namespace torchbpf::engine {
namespace {

std::optional<SharedFolder> FolderOf(const Actions& actions) {
  if (actions.state_dir.empty()) return std::nullopt;
  return SharedFolder(actions.state_dir, actions.user);
}

bool RanksMove(const Report& report) {
  return std::ranges::any_of(report.processes, [](const auto& process) { return process.second.ranks_move; });
}

// A rank that has yet to join is in no group that would show the others.
bool WasLaunchedWithMoreRanks(const Inspection& inspection) {
  constexpr size_t kMaxEnvironmentSize = 1 << 24;
  const auto rank =
      std::ranges::find_if(inspection.processes, [](const Process& one) { return one.claim.has_value(); });
  if (rank == inspection.processes.end()) return false;
  const std::string environment = ReadMemoryFile(ProcPath(rank->pid, "environ"), kMaxEnvironmentSize).value_or("");
  for (absl::string_view variable : absl::StrSplit(environment, '\0')) {
    size_t size = 0;
    if (absl::ConsumePrefix(&variable, "WORLD_SIZE=") && absl::SimpleAtoi(variable, &size)) {
      return size > PidsOfRanks(inspection).size();
    }
  }
  return false;
}

// The monitor's own report also keeps the findings that are over, and may be one inspection behind.
Report ReportOnLastInspection(const Monitor& monitor) {
  Report report =
      monitor.hangs().empty() ? monitor.report() : Analyze(monitor.history(), monitor.history().threshold_ns);
  report.findings.clear();
  for (const Hang& hang : monitor.hangs()) {
    if (!hang.missed) report.findings.push_back(hang.finding);
  }
  return report;
}

}  // namespace

absl::Status CheckStateDir(const Actions& actions) {
  std::optional<SharedFolder> folder = FolderOf(actions);
  absl::Status status = folder ? folder->Check() : absl::OkStatus();
  if (status.ok()) return status;
  return {status.code(), absl::StrCat("cannot keep incidents in ", actions.state_dir, ": ", status.message(),
                                      ". Give --state-dir a folder that the job's user can write to.")};
}

Actor::Actor(HostSource& source, const JobOptions& job, const FollowHooks& hooks)
    : hooks_(hooks),
      actions_(hooks.actions),
      folder_(FolderOf(actions_)),
      store_(folder_ ? std::make_optional<IncidentStore>(*folder_) : std::nullopt),
      responder_(source, store_ ? &*store_ : nullptr,
                 {actions_.on_finding, actions_.json, actions_.user, STDERR_FILENO},
                 {hooks.on_action, std::bind_front(&Actor::OnFinding, this)}),
      own_(job.pids, /*adopts=*/actions_.kill_after != 0),
      progress_(job.threshold) {}

void Actor::OnFinding(const Snapshot& incident, FindingKind kind, const std::string& path) {
  const Inspection& inspection = incident.inspections.back();
  if (folder_ &&
      (!UnseenRanks(inspection).empty() || WasLaunchedWithMoreRanks(inspection) || !own_.other_ranks().empty())) {
    held_.push_back({incident, kind, path, inspection.time_ns + incident.threshold_ns + timing::kVerdictComesWithin});
  } else {
    responder_.Announce(incident, kind, path);
  }
}

void Actor::ReleaseHeld(Nanos now) {
  if (stop_ && stop_->had_finding()) held_.clear();
  std::erase_if(held_, [&](const Held& held) {
    if (now >= held.until) responder_.Announce(held.incident, held.kind, held.path);
    return now >= held.until;
  });
}

void Actor::DropShares(const std::function<bool(int pid)>& is_well) {
  std::erase_if(shares_, [&](const auto& share) {
    if (!is_well(share.second)) return false;
    store_->Forget(share.first);
    folder_->Remove(share.first);
    return true;
  });
}

void Actor::EndStop() {
  if (!stop_) return;
  stop_->Leave();
  if (!stop_->had_finding()) shares_.emplace_back(stop_->incident(), stop_->pid());
  stop_.reset();
  merged_.reset();
  announced_.clear();
}

// Returns whether the share should be saved anew.
bool Actor::UpdateStop(const Inspection& inspection, const Report& report) {
  if (!folder_ || !store_) return false;
  const std::vector<int> stopped = progress_.Update(inspection, report, own_.other_ranks());
  if (stop_ && !progress_.HasStopped(stop_->pid())) EndStop();
  const WatchedJob* job = stop_ || stopped.empty() ? nullptr : responder_.jobs().Of(stopped[0]);
  if (job != nullptr || RanksMove(report)) DropShares([&](int pid) { return report.processes.contains(pid); });
  if (job != nullptr) stop_.emplace(*folder_, *store_, *job, stopped[0], actions_.kill_after, MonotonicNow());
  return !stopped.empty();
}

void Actor::JudgeWithOtherHosts(const Snapshot& history, const Report& report, bool outdated) {
  if (!stop_ || !folder_) return;
  std::optional<MergedVerdict> verdict = stop_->OnInspection(
      history, {own_.own_ranks(), outdated, IsSuspended(report, history.inspections.back()), !responder_.announcing()});
  responder_.recorder().NoteShare(stop_->incident());
  if (!stop_->trouble().ok() && said_.insert(folder_->path()).second) {
    hooks_.on_action(absl::StrCat("cannot write to ", folder_->path(), ": ", stop_->trouble().message()));
  }
  if (!verdict) return;
  const Report& merged = merged_.emplace(*std::move(verdict)).report;
  bool is_new = false;
  for (const Finding& finding : merged.findings) {
    if (!announced_.insert(finding.kind).second) continue;
    is_new = true;
    responder_.Announce(merged, finding.kind, folder_->path());
  }
  if (!is_new) return;
  hooks_.on_verdict(merged);
  hooks_.on_action("that is the verdict on all hosts. Read it with: torchbpf analyze " + folder_->path());
}

std::string Actor::WhatWouldShowAllRanks() const {
  return folder_ ? absl::StrCat(". Each rank has to be under a torchbpf run with ", folder_->path(),
                                " as a shared --state-dir, and gives its share once its ranks have stopped")
                 : ". Give every host the same --state-dir, on a file system that they share";
}

// Once for each reason, when the job would have been ended but for that.
void Actor::Explain(const Ruling& ruling, Nanos threshold) {
  const Nanos due =
      threshold + actions_.kill_after + (ruling.ranks_unseen && folder_ ? timing::kVerdictComesWithin : 0);
  if (actions_.kill_after == 0 || ruling.obstacle.empty() || ruling.waited_ns < due) return;
  if (!said_.insert(ruling.obstacle).second) return;
  hooks_.on_action(absl::StrCat("--kill-after does not end the job, because ", ruling.obstacle,
                                ruling.ranks_unseen ? WhatWouldShowAllRanks() : ""));
}

void Actor::End(const Inspection& inspection, const std::string& hang, const Report* report) {
  ended_ = true;
  if (report != nullptr) hooks_.on_verdict(*report);
  std::vector<int> pids(inspection.processes.size());
  std::ranges::transform(inspection.processes, pids.begin(), &Process::pid);
  hooks_.end_job(hang, pids);
}

bool Actor::ObeyOrder(const Inspection& inspection) {
  if (!stop_ || !stop_->verdict() || !stop_->verdict()->end || actions_.kill_after == 0) return false;
  End(inspection, stop_->verdict()->hang, merged_ ? &merged_->report : nullptr);
  return true;
}

bool Actor::FollowsAnotherRun(const Ruling& ruling, const Report& report, const Inspection& inspection) {
  const size_t others = own_.other_ranks().size();
  if (near_end_ && inspection.time_ns - near_end_->seen_at > timing::kJobDiesWithin) near_end_.reset();
  if (near_end_ && others < near_end_->other_ranks) {
    return std::ranges::count(report.jobs, ProgressState::kMoving, &JobProgress::state) == 0 &&
           report.progress.quiet_ns >= report.threshold_ns + actions_.kill_after && !IsSuspended(report, inspection);
  }
  if (others > 0 && countdown_.is_within(timing::kMostCountedBetweenInspections, actions_.kill_after)) {
    near_end_ = {ruling.hang, inspection.time_ns, others};
  }
  return false;
}

void Actor::OnInspection(const Monitor& monitor, const Changes& changes) {
  const Snapshot& history = monitor.history();
  const Inspection& inspection = history.inspections.back();
  if (stop_) stop_->ReadNotices(MonotonicNow());
  if (ended_ || ObeyOrder(inspection)) return;
  responder_.TakeIn(history);
  own_.Update(inspection);
  if (history.inspections.size() < 2) return;

  const Report report = ReportOnLastInspection(monitor);
  Ruling ruling = RuleOn(report, inspection);
  if ((folder_ && !own_.other_ranks().empty()) || (ruling.may_end && WasLaunchedWithMoreRanks(inspection))) {
    RefuseForOthersRanks(ruling);
  }
  if (stop_ && stop_->verdict()) ruling.may_end = false;  // That is for the judge to say.
  countdown_.OnInspection(inspection.time_ns, actions_.kill_after);
  const bool confirmed =
      countdown_.OnRuling(ruling, history.inspections.end()[-2].time_ns - 1) && !responder_.announcing();
  if (confirmed) responder_.recorder().SaveAnew();
  const HostState state =
      responder_.Respond(monitor, changes.hangs, report, stop_ ? std::vector{stop_->pid()} : std::vector<int>());
  JudgeWithOtherHosts(history, report, UpdateStop(inspection, report));
  ReleaseHeld(RanksMove(report) ? kNever : inspection.time_ns);

  const bool covered = stop_ && stop_->verdict();
  if (hooks_.on_health) {
    SampleRanks(history.inspections.end()[-2], inspection, sampled_);
    hooks_.on_health(
        {ruling.hang.empty() && covered ? stop_->verdict()->hang : ruling.hang, JobSeries(state, sampled_)});
  }
  if (!covered) merged_.reset();
  if (merged_ || !covered) Explain(merged_ ? merged_->ruling : ruling, history.threshold_ns);
  if (ObeyOrder(inspection)) return;
  if (confirmed) {
    End(inspection, ruling.hang, &report);
  } else if (FollowsAnotherRun(ruling, report, inspection) && near_end_) {
    End(inspection, near_end_->hang, nullptr);
  }
}

void Actor::Finish(const Snapshot& history) {
  if (!ended_) responder_.SaveDeaths(history);
  if (!ended_ && near_end_ && hooks_.job_ended() && !hooks_.job_succeeded()) {
    End(Inspection(), near_end_->hang, nullptr);
  }
  ReleaseHeld(kNever);
  EndStop();
  if (!ended_ && hooks_.job_succeeded()) DropShares([](int /*pid*/) { return true; });
  responder_.AwaitHook([&] {
    hooks_.while_announcing();
    return hooks_.should_stop();
  });
}

}  // namespace torchbpf::engine
