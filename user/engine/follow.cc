#include <optional>
#include <set>

#include "absl/strings/str_cat.h"
#include "base/time.h"
#include "engine/live_source.h"
#include "monitor/monitor.h"
#include "monitor/watch_mode.h"
#include "profile/profile_recorder.h"

namespace torchbpf::engine {
namespace {

class Watcher : public MonitorClient {
 public:
  Watcher(LiveSource& source, const FollowHooks& hooks) : source_(source), hooks_(hooks) {}

  bool ShouldStop() override { return hooks_.should_stop(); }
  bool JobHasEnded() override { return hooks_.job_ended(); }

  absl::Status Wait(Monitor& monitor, Nanos until) override {
    if (monitor.looks_taken() >= 2) hooks_.between_looks(monitor.report());
    if (const Nanos left = until - MonotonicNow(); left > 0) source_.Rest(left);
    return absl::OkStatus();
  }

  absl::Status OnLook(const Monitor& monitor, const Changes& changes) override {
    if (monitor.looks_taken() > 2) NoteProbesOff(monitor.history().looks.back());
    if (!changes.report) return absl::OkStatus();
    const HangChanges& hangs = changes.hangs;
    Change change{monitor.report(), monitor.finding_ids(), !hangs.appeared.empty() || !hangs.changed.empty()};
    for (const Hang& hang : hangs.cleared) change.cleared.push_back(hang.finding);
    for (const Hang& hang : hangs.ended) change.ended.push_back(hang.finding);
    return hooks_.on_change(change);
  }

 private:
  void NoteProbesOff(const Look& look) {
    for (const ProbeStatus& probe : look.probes) {
      if (probe.state != "off_budget" || !probes_noted_.insert(probe.name).second) continue;
      hooks_.on_note(absl::StrCat("the ", probe.name,
                                  " probe is over --overhead-budget, and is off while the job makes progress"));
    }
  }

  LiveSource& source_;
  const FollowHooks& hooks_;
  std::set<std::string> probes_noted_;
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
  WatchMode mode(source, job.threshold);
  Watcher watcher(source, hooks);
  Monitor monitor(mode, source, clock, watcher);
  const absl::Status status = monitor.Run();
  if (recorder) hooks.on_profile(recorder->Finish());
  if (!status.ok()) return status;
  Followed followed{monitor.report(), monitor.job_ended(), monitor.looks_taken()};
  followed.report.probes = (*capturer)->ProbeStatuses();
  return followed;
}

}  // namespace torchbpf::engine
