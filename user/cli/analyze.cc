#include <filesystem>
#include <map>

#include "base/text.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/gather_folder.h"
#include "cli/observe.h"
#include "cli/output_file.h"
#include "cli/redaction.h"
#include "redact/redact.h"
#include "snapshot/snapshot_file.h"

namespace torchbpf {
namespace {

absl::Status SaveInFolder(const engine::SnapshotFiles& files, const std::string& output, const RedactionKey& key) {
  absl::Status status = MakeEmptyFolder(output).status();
  std::map<std::string, int> counts;
  const auto save = [&](const std::string& host, absl::string_view suffix, absl::string_view text) {
    const int count = ++counts[host];
    const std::string path = absl::StrCat(output, "/", host, count > 1 ? absl::StrCat("-", count) : "", suffix);
    if (status.ok()) status = OutputFile(path).CreateAndCommit(text);
  };
  for (const Snapshot& snapshot : files.snapshots) {
    save(snapshot.host.empty() ? "host" : snapshot.host, ".json", SerializeSnapshot(snapshot));
  }
  for (const std::string& host : files.missing) save(RedactedHost(host, key), engine::kMissingSuffix, kRedactedReason);
  return status;
}

}  // namespace

absl::StatusOr<int> AnalyzeFiles(const std::vector<std::string>& paths, Nanos threshold, const ReportOptions& report) {
  absl::StatusOr<Snapshot> snapshot =
      engine::LoadSnapshots(paths, {.threshold = threshold, .all_threads = report.needs_all_threads()});
  if (!snapshot.ok()) return snapshot.status();
  return PrintVerdict(*std::move(snapshot), report);
}

absl::StatusOr<int> RedactFiles(const std::vector<std::string>& paths, Nanos threshold, const std::string& output,
                                const ReportOptions& report) {
  std::error_code error;
  const bool several = paths.size() > 1 || std::filesystem::is_directory(paths[0], error);
  if (!report.redaction) return absl::InvalidArgumentError("-o saves a redacted snapshot. Add --redact.");
  if (several && output == "-") {
    return absl::InvalidArgumentError("several snapshots cannot go to standard output. Give -o a folder.");
  }
  if (std::filesystem::equivalent(paths[0], output, error)) {
    return absl::InvalidArgumentError("that would replace the original, for good. Give -o another name.");
  }
  absl::StatusOr<engine::SnapshotFiles> files = engine::LoadEachSnapshot(paths, ConsoleHooks());
  if (!files.ok()) return files.status();
  for (Snapshot& snapshot : files->snapshots) {
    if (threshold != 0) snapshot.threshold_ns = threshold;
    RedactIfAsked(snapshot, report);
  }
  const absl::Status status = several ? SaveInFolder(*files, output, *report.redaction)
                                      : OutputFile(output).CreateAndCommit(SerializeSnapshot(files->snapshots[0]));
  if (!status.ok()) return status;
  Say(absl::StrCat("saved ", Count(files->snapshots.size(), "redacted snapshot"),
                   ". Read what you will post with: ", "torchbpf analyze --stacks ", output == "-" ? "FILE" : output));
  return 0;
}

}  // namespace torchbpf
