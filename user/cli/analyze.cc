#include "absl/strings/str_cat.h"
#include "base/files.h"
#include "base/time.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "snapshot/snapshot_file.h"

namespace torchbpf {

absl::StatusOr<Snapshot> LoadSnapshot(const std::string& path) {
  const absl::StatusOr<std::string> text =
      path == "-" ? ReadAll(STDIN_FILENO, kMaxSnapshotSize) : ReadFile(path, kMaxSnapshotSize);
  const std::string name = path == "-" ? "standard input" : path;
  if (!text.ok()) {
    return absl::InvalidArgumentError(
        absl::StrCat("cannot read ", name, ": ", text.status().message(), ". Give a file that 'torchbpf dump' wrote."));
  }
  absl::StatusOr<Snapshot> snapshot = ParseSnapshot(*text);
  if (!snapshot.ok()) {
    return absl::InvalidArgumentError(absl::StrCat("cannot read ", name, ": ", snapshot.status().message()));
  }
  return snapshot;
}

absl::StatusOr<int> AnalyzeFile(const std::string& path, Nanos threshold, const ReportOptions& report) {
  const absl::StatusOr<Snapshot> snapshot = LoadSnapshot(path);
  if (!snapshot.ok()) return snapshot.status();
  return PrintVerdict(*snapshot, threshold > 0 ? threshold : snapshot->threshold_ns, report);
}

}  // namespace torchbpf
