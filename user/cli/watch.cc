#include "analysis/analysis.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/observe.h"

namespace torchbpf {

absl::StatusOr<int> Watch(const CaptureOptions& capture, const ReportOptions& report) {
  return Follow(capture, report, {});
}

absl::StatusOr<int> WatchOnce(const CaptureOptions& capture, const ReportOptions& report) {
  const absl::StatusOr<Snapshot> snapshot = ObserveOnce(capture);
  if (!snapshot.ok()) return snapshot.status();
  if (snapshot->looks.back().threads.empty()) Say("the job has ended");
  const Report verdict = Analyze(*snapshot, capture.threshold);
  if (const absl::Status status = PrintReport(verdict, report); !status.ok()) return status;
  return ExitStatusOf(verdict);
}

}  // namespace torchbpf
