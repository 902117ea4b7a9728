#include "absl/strings/match.h"
#include "base/gzip.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/observe.h"
#include "cli/output_file.h"
#include "cli/redaction.h"
#include "report/trace_events.h"
#include "snapshot/snapshot_file.h"

namespace torchbpf {

absl::StatusOr<int> Slow(const JobOptions& job, const DumpOptions& options, const ReportOptions& asked) {
  CatchStopSignals();
  OutputFile file(options.output);
  if (const absl::Status status = options.output.empty() ? absl::OkStatus() : file.Create(); !status.ok()) {
    return status;
  }
  absl::StatusOr<Snapshot> snapshot = ObserveForSaving(job, options);
  if (!snapshot.ok()) return snapshot.status();
  const ReportOptions report = RedactIfAsked(*snapshot, asked);
  absl::Status saved;
  if (!options.output.empty()) {
    std::string text = SerializeSnapshot(*snapshot);
    if (absl::EndsWith(options.output, ".gz")) {
      text = Gzipped(WithTraceEvents(text, engine::Judge(*snapshot, report.user_code).pace.value_or(Pace())));
    }
    saved = file.Commit(text);
    if (options.output == "-") return ExitWith(saved);
    if (saved.ok()) Say("wrote " + options.output);
  }
  absl::StatusOr<int> verdict = PrintVerdict(*std::move(snapshot), report);
  return saved.ok() ? verdict : saved;
}

}  // namespace torchbpf
