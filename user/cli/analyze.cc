#include "cli/commands.h"
#include "cli/console.h"

namespace torchbpf {

absl::StatusOr<int> AnalyzeFiles(const std::vector<std::string>& paths, Nanos threshold, const ReportOptions& report) {
  absl::StatusOr<Snapshot> snapshot = engine::LoadSnapshots(paths, threshold);
  if (!snapshot.ok()) return snapshot.status();
  return PrintVerdict(*std::move(snapshot), report);
}

}  // namespace torchbpf
