#include "analysis/profile.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/flame_file.h"
#include "cli/observe.h"

namespace torchbpf {

absl::StatusOr<int> Watch(const CaptureOptions& capture, const ReportOptions& report) {
  if (report.format == Format::kDot || report.format == Format::kHtml) {
    return absl::InvalidArgumentError("--format dot and --format html draw one verdict. Add --once.");
  }
  return Follow(capture, report, {});
}

absl::StatusOr<int> WatchOnce(const CaptureOptions& capture, const ReportOptions& report) {
  FlameFile flame(capture.flamegraph);
  absl::Status status = capture.flamegraph.empty() ? absl::OkStatus() : flame.Create();
  const absl::StatusOr<Snapshot> snapshot = status.ok() ? ObserveOnce(capture) : status;
  if (!snapshot.ok()) return snapshot.status();
  if (snapshot->looks.back().threads.empty()) Say("the job has ended");
  absl::StatusOr<int> verdict = PrintVerdict(*snapshot, report);
  if (!capture.flamegraph.empty()) {
    status = flame.Write(ProfileOf(*snapshot, /*wall=*/false), {.all_threads = report.all_threads});
  }
  return status.ok() ? verdict : status;
}

}  // namespace torchbpf
