#include "daemon/recorder.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "analysis/analysis.h"
#include "base/time.h"
#include "monitor/group_timeouts.h"
#include "monitor/timing.h"
#include "report/exits.h"
#include "report/text.h"
#include "snapshot/snapshot_file.h"
#include "snapshot/subset.h"
#include "torchbpf/names.h"

namespace torchbpf {
namespace {

// Equal for one bug in many workers.
std::string CauseOf(const Finding& finding) {
  std::set<std::string> places;
  for (const Entry& culprit : finding.culprits) {
    places.insert(culprit.location ? absl::StrCat(culprit.location->file, ":", culprit.location->line) : "");
  }
  return absl::StrCat(NameOf(finding.kind), " ", absl::StrJoin(places, " "));
}

std::string Whereabouts(const absl::StatusOr<std::string>& path) {
  return path.ok() ? "Read it with: torchbpf analyze " + *path
                   : absl::StrCat("It could not be saved: ", path.status().message(), ". It is kept until it can be");
}

}  // namespace

// Of the jobs that the hangs involve, and no others. Of another user's process, only the pid is left.
Snapshot Recorder::IncidentOf(const Snapshot& history, const WatchedJob& job,
                              const std::vector<const Hang*>& hangs) const {
  std::set<int> pids = job.pids;
  for (const Hang* hang : hangs) {
    for (const int pid : hang->pids) {
      const WatchedJob* other = jobs_.Of(pid);
      if (other != nullptr && !pids.contains(pid) && (other->uid == job.uid || job.uid == 0)) {
        pids.insert(other->pids.begin(), other->pids.end());
      }
    }
  }
  Snapshot incident = Subset(history, pids);
  incident.job = job.labels;
  incident.threshold_ns = ThresholdFor(history.inspections.back(), pids, history.threshold_ns);
  return incident;
}

// In place of the one that `name` names, if any.
absl::StatusOr<std::string> Recorder::Save(const WatchedJob& job, const char* kind, const Snapshot& incident,
                                           std::optional<IncidentName>& name) {
  const IncidentName wanted{name ? name->time : IncidentName::TimeNow(), job.uid, job.labels.slurm_job, job.labels.id,
                            kind};
  name = wanted;
  return store_ != nullptr ? store_->Save(wanted, SerializeSnapshot(incident)) : "";
}

void Recorder::SaveAnew() {
  for (auto& [job, episode] : episodes_) {
    episode.outdated = true;
    episode.next_update = 0;
  }
}

void Recorder::SaveKept() {
  if (store_ == nullptr) return;
  for (const auto& [name, path] : store_->SaveKept()) {
    listener_.log(
        absl::StrCat("saved the ", name.kind == kDied ? "death" : name.kind, " in job ", name.job, " as ", path));
  }
}

void Recorder::RecordHangs(const Snapshot& history, const WatchedJob& job, const std::vector<const Hang*>& hangs,
                           const HangChanges& changes) {
  Episode& episode = episodes_[job.labels.id];
  std::vector<const Hang*> fresh;
  std::set<int> ids;
  for (const Hang* hang : hangs) {
    if (hang->missed) continue;
    ids.insert(hang->id);
    if (!episode.announced.contains({hang->id, hang->finding.kind})) fresh.push_back(hang);
    episode.outdated = episode.outdated || std::ranges::count(changes.changed, hang->id) > 0;
  }
  // What follows from a death must not take the place of what led to it.
  if (ids.empty() || (episode.predates_death && deaths_.Of(job.labels.id) != nullptr)) return;
  episode.in_background = std::ranges::all_of(hangs, [](const Hang* hang) { return hang->finding.in_background; });
  const bool new_cause =
      std::ranges::any_of(fresh, [&](const Hang* hang) { return !episode.causes.contains(CauseOf(hang->finding)); });
  const Nanos now = history.inspections.back().time_ns;
  episode.outdated = episode.outdated || !fresh.empty();
  if (!new_cause && (!episode.outdated || now < episode.next_update)) return;
  const Snapshot incident = IncidentOf(history, job, hangs);
  if (incident.inspections.size() < 2) return;
  // A cycle through another user's job shows in this one's part only as a stall, and so after the threshold.
  const auto leaves_it = [&](const Hang* hang) {
    return std::ranges::any_of(hang->pids,
                               [&](int pid) { return jobs_.Of(pid) != nullptr && jobs_.Of(pid)->uid != job.uid; });
  };
  if (std::ranges::all_of(hangs, leaves_it) && Analyze(incident, incident.threshold_ns).findings.empty()) return;
  // Another hang must not take the place of one that has cleared.
  const bool loses_one = std::ranges::none_of(episode.saved_hangs, [&](int id) { return ids.contains(id); });
  if (loses_one && !episode.saved_hangs.empty()) episode.name.reset();

  const char* kind = NameOf(std::ranges::min(hangs, {}, [](const Hang* hang) {
                              return std::pair(hang->missed, hang->finding.kind);
                            })->finding.kind);
  const absl::StatusOr<std::string> path = Save(job, kind, incident, episode.name);
  episode.saved_hangs = ids;
  episode.outdated = false;
  episode.predates_death = deaths_.Of(job.labels.id) == nullptr;
  episode.pause = std::clamp(2 * episode.pause, timing::kFirstUpdateAfter, timing::kLongestAnswer);
  episode.next_update = now + episode.pause;
  std::erase_if(episode.announced,
                [&](const auto& hang) { return std::ranges::count(hangs, hang.first, &Hang::id) == 0; });
  for (const Hang* hang : fresh) {
    episode.announced.emplace(hang->id, hang->finding.kind);
    if (!episode.causes.insert(CauseOf(hang->finding)).second) continue;
    listener_.log(absl::StrCat(NameOf(hang->finding.kind), " in ", JobName(job.labels), ": ", hang->finding.summary,
                               ". ", Whereabouts(path)));
    listener_.on_finding(incident, hang->finding.kind, path.value_or(""));
  }
}

void Recorder::RecordStandstill(const Snapshot& history, const WatchedJob& job, Nanos quiet) {
  Episode& episode = episodes_[job.labels.id];
  const Snapshot incident = episode.name ? Snapshot() : IncidentOf(history, job, {});
  if (incident.inspections.size() < 2) return;
  const absl::StatusOr<std::string> path = Save(job, kStandstill, incident, episode.name);
  episode.predates_death = deaths_.Of(job.labels.id) == nullptr;
  listener_.log(absl::StrCat(JobName(job.labels), " has stood still for ", FormatDuration(quiet),
                             ", and no cause was found. ", Whereabouts(path)));
}

void Recorder::RecordDeath(const JobDeath& death) {
  if (store_ == nullptr || !death.fatal || death.before.inspections.size() < 2) return;
  Episode& episode = episodes_[death.job.labels.id];
  if (episode.in_background) episode.name.reset();
  std::optional<IncidentName> share;
  if (const auto saved = shares_.extract(death.job.labels.id)) (episode.name ? share : episode.name) = saved.mapped();
  // The inspections of its incident show the hang, and later ones may not.
  absl::StatusOr<Snapshot> incident = episode.name ? store_->Read(*episode.name) : absl::NotFoundError("");
  const std::string kind = incident.ok() ? episode.name->kind : kDied;
  if (!incident.ok()) {
    incident = death.before;
    episode.name.reset();
  }
  incident->exits = death.before.exits;
  const absl::StatusOr<std::string> path = Save(death.job, kind.c_str(), *incident, episode.name);
  // `gather` takes a job's latest incident, so that must tell of the death too.
  if (absl::StatusOr<Snapshot> latest = share ? store_->Read(*share) : absl::NotFoundError(""); latest.ok()) {
    latest->exits = death.before.exits;
    Save(death.job, kStandstill, *latest, share).IgnoreError();
  }
  listener_.log(absl::StrCat("in ", JobName(death.job.labels), ", ", FirstDeath({.exits = death.before.exits}), ". ",
                             Whereabouts(path)));
  // A launcher may start the ranks again, and what they then do is another matter.
  episode = {.announced = std::move(episode.announced)};
}

void Recorder::OnInspection(const Snapshot& history, const std::list<Hang>& hangs, const HangChanges& changes,
                            const std::map<std::string, Nanos>& still, const std::vector<int>& waiting) {
  for (const JobDeath& death : deaths_.OnInspection(history.inspections.back(), jobs_)) RecordDeath(death);
  std::map<std::string, std::vector<const Hang*>> by_job;
  for (const Hang& hang : hangs) {
    std::set<std::string> ids = jobs_.IdsOf(hang.held_up);
    if (ids.empty()) ids = {absl::StrCat(hang.root)};
    for (const std::string& id : ids) by_job[id].push_back(&hang);
  }
  for (const auto& [id, job] : jobs_.by_id()) {
    if (by_job.contains(id)) {
      RecordHangs(history, job, by_job[id], changes);
    } else if (still.contains(id)) {
      RecordStandstill(history, job, still.at(id));
    }
  }
  std::erase_if(episodes_, [&](const auto& episode) {
    const std::string& job = episode.first;
    const bool unresolved =
        std::ranges::any_of(episode.second.saved_hangs, [&](int id) { return changes.unresolved.contains(id); });
    return !unresolved && !by_job.contains(job) && !still.contains(job) && deaths_.Of(job) == nullptr;
  });
  std::erase_if(shares_, [&](const auto& share) {
    const auto is_its = [&](int pid) { return jobs_.Of(pid) != nullptr && jobs_.Of(pid)->labels.id == share.first; };
    return !episodes_.contains(share.first) && deaths_.Of(share.first) == nullptr &&
           std::ranges::none_of(waiting, is_its);
  });
}

void Recorder::SaveShare(const Snapshot& history, int pid) {
  const WatchedJob* job = jobs_.Of(pid);
  // What is left of a dying job must not become its latest incident.
  const JobDeath* death = job != nullptr ? deaths_.Of(job->labels.id) : nullptr;
  if (death != nullptr && death->fatal && shares_.contains(job->labels.id)) return;
  const Snapshot share = job != nullptr ? IncidentOf(history, *job, {}) : Snapshot();
  if (job == nullptr || share.inspections.size() < 2) return;
  std::optional<IncidentName> name;
  const absl::StatusOr<std::string> path = Save(*job, kStandstill, share, name);
  if (name) shares_[job->labels.id] = *name;
  listener_.log(
      absl::StrCat(JobName(job->labels), " stands still, and has ranks on other hosts. ",
                   path.ok() ? "Give torchbpf analyze their incidents together with " + *path : Whereabouts(path)));
}

void Recorder::Finish() {
  for (const JobDeath& death : deaths_.TakeAll()) RecordDeath(death);
  SaveKept();
  if (store_ != nullptr && store_->has_unsaved()) listener_.log("some incidents could not be saved, and are lost now");
}

}  // namespace torchbpf
