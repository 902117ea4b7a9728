#include "base/text.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/observe.h"
#include "cli/output_file.h"
#include "cli/redaction.h"
#include "snapshot/snapshot_file.h"

namespace torchbpf {

absl::StatusOr<int> Dump(const JobOptions& job, const DumpOptions& options, const ReportOptions& asked) {
  CatchStopSignals();
  OutputFile file(options.output);
  if (const absl::Status status = file.Create(); !status.ok()) return status;
  absl::StatusOr<Snapshot> snapshot = ObserveForSaving(job, options);
  if (!snapshot.ok()) return snapshot.status();
  if (snapshot->inspections.back().threads.empty()) {
    return absl::NotFoundError(
        "the job ended before it could be saved. Use 'torchbpf run' to watch one from its start.");
  }
  const UserCode user_code = RedactIfAsked(*snapshot, asked).user_code;
  if (const absl::Status status = file.Commit(SerializeSnapshot(*snapshot)); !status.ok()) return status;
  const Report report = engine::Judge(*snapshot, user_code);
  Say(absl::StrCat("saved ", Count(report.thread_count, "thread"), " with ", Count(report.findings.size(), "finding"),
                   ". Read it with: torchbpf analyze ", options.output == "-" ? "FILE" : options.output));
  return 0;
}

}  // namespace torchbpf
