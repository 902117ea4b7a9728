#include <optional>
#include <set>

#include "absl/strings/str_cat.h"
#include "base/time.h"
#include "engine/actor.h"
#include "engine/live_source.h"
#include "monitor/monitor.h"
#include "monitor/watch_mode.h"
#include "profile/profile_recorder.h"

namespace torchbpf::engine {
namespace {

class Watcher : public MonitorClient {
 public:
  Watcher(LiveSource& source, const FollowHooks& hooks, Actor* actor) : source_(source), hooks_(hooks), actor_(actor) {}

  bool ShouldStop() override { return hooks_.should_stop() || end_was_asked(); }
  bool end_was_asked() const { return actor_ != nullptr && actor_->has_ended_job(); }
  bool JobHasEnded() override { return hooks_.job_ended(); }
  bool JobHasSucceeded() override { return hooks_.job_succeeded(); }

  absl::Status Wait(Monitor& monitor, Nanos until) override {
    if (monitor.inspections_taken() >= 2) hooks_.between_inspections(monitor.report());
    if (actor_ != nullptr) until = std::min(until, actor_->BetweenInspections(monitor.history()));
    // Its end is not waited for twice, and not missed if it has come since the monitor asked.
    const int wakes = std::exchange(saw_end_, JobHasEnded()) ? -1 : hooks_.job_ends_on;
    if (const Nanos left = until - MonotonicNow(); left > 0) source_.Rest(left, wakes);
    return absl::OkStatus();
  }

  absl::Status OnInspection(const Monitor& monitor, const Changes& changes) override {
    if (monitor.inspections_taken() > 2) NoteProbesOff(monitor.history().inspections.back());
    // This comes first, as printing may block.
    if (actor_ != nullptr) actor_->OnInspection(monitor, changes);
    if (!changes.report || end_was_asked()) return absl::OkStatus();
    const HangChanges& hangs = changes.hangs;
    Change change{monitor.report(), monitor.finding_ids(), !hangs.appeared.empty() || !hangs.changed.empty()};
    for (const Hang& hang : hangs.cleared) change.cleared.push_back(hang.finding);
    for (const Hang& hang : hangs.ended) change.ended.push_back(hang.finding);
    const absl::Status status = hooks_.on_change(change);
    // A job that is to be ended must be, even if no one reads our output any more.
    return hooks_.actions.kill_after != 0 ? absl::OkStatus() : status;
  }

 private:
  void NoteProbesOff(const Inspection& inspection) {
    for (const ProbeStatus& probe : inspection.probes) {
      if (probe.state != "off_budget" || !probes_noted_.insert(probe.name).second) continue;
      hooks_.on_note(absl::StrCat("the ", probe.name,
                                  " probe is over --overhead-budget, and is off while the job makes progress"));
    }
  }

  LiveSource& source_;
  const FollowHooks& hooks_;
  Actor* actor_;
  std::set<std::string> probes_noted_;
  bool saw_end_ = false;
};

}  // namespace

absl::StatusOr<Followed> Follow(const JobOptions& job, const FollowHooks& hooks) {
  const absl::StatusOr<std::unique_ptr<Capturer>> capturer = AttachTo(job, hooks, hooks.on_profile != nullptr);
  if (!capturer.ok()) return capturer.status();
  std::optional<ProfileRecorder> recorder;
  if (hooks.on_profile) {
    const absl::Status status = recorder.emplace(**capturer, /*wall=*/false).Start().status();
    if (!status.ok()) return status;
  }
  LiveSource source(**capturer, recorder ? &*recorder : nullptr);
  const SystemClock clock;
  const Actions& actions = hooks.actions;
  std::optional<Actor> actor;
  if (!actions.state_dir.empty() || !actions.on_finding.empty() || actions.kill_after != 0 || hooks.on_health) {
    source.NoteOwners();
    actor.emplace(source, job, hooks);
  }
  WatchMode mode(source, clock, job.threshold, /*saves=*/!actions.state_dir.empty());
  Watcher watcher(source, hooks, actor ? &*actor : nullptr);
  Monitor monitor(mode, source, clock, watcher);
  const absl::Status status = monitor.Run();
  if (recorder) hooks.on_profile(recorder->Finish());
  if (actor) actor->Finish(monitor.history());
  if (!status.ok()) return status;
  Followed followed{monitor.report(), monitor.job_ended(), monitor.inspections_taken(), watcher.end_was_asked()};
  followed.report.probes = (*capturer)->ProbeStatuses();
  return followed;
}

}  // namespace torchbpf::engine
