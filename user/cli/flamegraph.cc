#include <algorithm>

#include "analysis/profile.h"
#include "base/text.h"
#include "base/time.h"
#include "capture/recorder.h"
#include "cli/console.h"
#include "cli/flame_file.h"
#include "cli/observe.h"
#include "cli/snapshot_files.h"

namespace torchbpf {
namespace {

constexpr Nanos kDrainInterval = 50 * kMillisecond;
constexpr Nanos kLookInterval = kSecond;
constexpr int kCostsBetweenLooks = 400;
constexpr int kCostsBetweenUrgentLooks = 40;
constexpr int kBarWidth = 30;

void ShowProgress(Nanos elapsed, Nanos duration) {
  const auto done =
      static_cast<int>(kBarWidth * std::min(static_cast<double>(elapsed) / static_cast<double>(duration), 1.0));
  ShowStatus(absl::StrCat("Recording [", std::string(done, '#'), std::string(kBarWidth - done, '.'), "] ",
                          elapsed / kSecond, "s of ", FormatDuration(duration), "; Ctrl-C writes what there is"));
}

absl::StatusOr<Profile> Record(const CaptureOptions& capture, const FlamegraphOptions& options) {
  const absl::StatusOr<std::unique_ptr<Capturer>> capturer = AttachTo(capture);
  if (!capturer.ok()) return capturer.status();
  (*capturer)->FollowLifecycle();
  Recorder recorder(**capturer, options.wall);
  if (const absl::Status status = recorder.Start(); !status.ok()) return status;
  Say(absl::StrCat("recording for ", FormatDuration(options.duration)));
  const Nanos start = MonotonicNow();
  Nanos looked_at = start;
  LookCost cost;
  for (Nanos now = start; now - start < options.duration && !StopRequested(); now = MonotonicNow()) {
    ShowProgress(now - start, options.duration);
    if (now - looked_at >= (recorder.wants_look() ? kCostsBetweenUrgentLooks * cost.usual()
                                                  : std::max(kLookInterval, kCostsBetweenLooks * cost.usual()))) {
      const Nanos before = ThreadCpuTime();
      const absl::StatusOr<Look> look = recorder.TakeLook();
      if (!look.ok()) return look.status();
      if (look->threads.empty()) {
        Say("the job has ended");
        break;
      }
      cost.Add(ThreadCpuTime() - before);
      looked_at = now;
    }
    SleepFor(std::min(kDrainInterval, start + options.duration - MonotonicNow()));
    recorder.Drain();
  }
  Profile profile = recorder.Finish();
  if (recorder.lost() > 0) Say(absl::StrCat(Count(recorder.lost(), "wait"), " came too fast to be recorded"));
  return profile;
}

}  // namespace

absl::StatusOr<int> Flamegraph(CaptureOptions capture, const FlamegraphOptions& options) {
  if (capture.pids.empty() == options.snapshots.empty()) {
    return absl::InvalidArgumentError("give either --pid N to record a job, or a snapshot to draw.");
  }
  CatchStopSignals();
  FlameFile file(options.output);
  if (const absl::Status status = file.Create(); !status.ok()) return status;
  absl::StatusOr<Profile> profile;
  if (options.snapshots.empty()) {
    capture.flamegraph = options.output;
    profile = Record(capture, options);
  } else {
    const absl::StatusOr<Snapshot> snapshot = LoadSnapshots(options.snapshots);
    for (const Gap& gap : snapshot.ok() ? snapshot->looks.back().gaps : std::vector<Gap>()) {
      if (absl::StartsWith(gap.code, "snapshot_")) Say(gap.message);
    }
    profile = snapshot.ok() ? absl::StatusOr<Profile>(ProfileOf(*snapshot, options.wall)) : snapshot.status();
  }
  const absl::Status status =
      profile.ok() ? file.Write(*profile, {options.merge_ranks, options.all_threads}) : profile.status();
  return status.ok() ? absl::StatusOr<int>(0) : status;
}

}  // namespace torchbpf
