#include "analysis/profile.h"
#include "cli/console.h"
#include "cli/flame_file.h"
#include "cli/observe.h"

namespace torchbpf {
namespace {

absl::StatusOr<Profile> ProfileOfFiles(const FlamegraphOptions& options, const UserCode& user_code) {
  const absl::StatusOr<Snapshot> snapshot = engine::LoadSnapshots(options.snapshots);
  if (!snapshot.ok()) return snapshot.status();
  for (const Gap& gap : snapshot->inspections.back().gaps) {
    if (gap.code.IsOneOf({GapCode::kSnapshotMissing, GapCode::kSnapshotDamaged})) Say(gap.message);
  }
  return ProfileOf(*snapshot, options.wall, user_code);
}

}  // namespace

absl::StatusOr<int> Flamegraph(const JobOptions& job, const FlamegraphOptions& options) {
  if (!job.pids.empty() && !options.snapshots.empty()) {
    return absl::InvalidArgumentError("give either --pid N to record a job, or a snapshot to draw.");
  }
  CatchStopSignals();
  FlameFile file(options.output);
  if (const absl::Status status = file.Create(); !status.ok()) return status;
  const absl::StatusOr<Profile> profile =
      options.snapshots.empty() ? engine::RecordProfile(job, options.duration, options.wall, ConsoleHooks())
                                : ProfileOfFiles(options, job.user_code);
  ShowStatus("");
  if (!profile.ok()) return profile.status();
  return ExitWith(file.Write(*profile, {options.merge_ranks, options.all_threads, options.python_only}));
}

}  // namespace torchbpf
