#include "analysis/profile.h"
#include "cli/console.h"
#include "cli/flame_file.h"
#include "cli/observe.h"
#include "cli/record.h"
#include "cli/snapshot_files.h"

namespace torchbpf {
namespace {

absl::StatusOr<Profile> Record(const CaptureOptions& capture, const FlamegraphOptions& options) {
  const absl::StatusOr<std::unique_ptr<Capturer>> capturer = AttachTo(capture);
  if (!capturer.ok()) return capturer.status();
  (*capturer)->FollowLifecycle();
  ProfileRecorder recorder(**capturer, options.wall);
  absl::Status status = recorder.Start().status();
  if (status.ok()) status = RecordFor(options.duration, **capturer, recorder);
  return status.ok() ? absl::StatusOr<Profile>(recorder.Finish()) : status;
}

}  // namespace

absl::StatusOr<int> Flamegraph(CaptureOptions capture, const FlamegraphOptions& options) {
  if (!capture.pids.empty() && !options.snapshots.empty()) {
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
      if (gap.code.IsOneOf({GapCode::kSnapshotMissing, GapCode::kSnapshotDamaged})) Say(gap.message);
    }
    profile = snapshot.ok() ? absl::StatusOr<Profile>(ProfileOf(*snapshot, options.wall)) : snapshot.status();
  }
  const absl::Status status =
      profile.ok() ? file.Write(*profile, {options.merge_ranks, options.all_threads, options.python_only})
                   : profile.status();
  return status.ok() ? absl::StatusOr<int>(0) : status;
}

}  // namespace torchbpf
