

#include <algorithm>

#include "analysis/analysis.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/observe.h"
#include "cli/output_file.h"
#include "kernel/requirements.h"
#include "snapshot/snapshot_file.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxProcesses = 1 << 20;

std::vector<int> PyTorchProcesses() {
  std::vector<int> pids = NumberedEntries("/proc", kMaxProcesses);
  std::erase_if(pids, [](int pid) { return !UsesTorchOrNccl(pid) || !ResolvePid(pid).ok(); });
  return pids;
}

}  // namespace

absl::StatusOr<int> Dump(CaptureOptions capture, bool all, const std::string& path) {
  if (all && CheckPrivileges().ok()) {
    std::ranges::copy(PyTorchProcesses(), std::back_inserter(capture.pids));
    if (capture.pids.empty()) {
      return absl::NotFoundError("no process on this host has loaded PyTorch. Name one with --pid.");
    }
  }
  CatchStopSignals();
  OutputFile file(path);
  if (const absl::Status status = file.Create(); !status.ok()) return status;
  const absl::StatusOr<Snapshot> snapshot = ObserveOnce(capture);
  if (!snapshot.ok()) return snapshot.status();
  if (snapshot->looks.back().threads.empty()) {
    return absl::NotFoundError(
        "the job ended before it could be saved. Use 'torchbpf run' to watch one from its start.");
  }
  if (const absl::Status status = file.Commit(SerializeSnapshot(*snapshot)); !status.ok()) return status;
  const Report report = Analyze(*snapshot, capture.threshold);
  Say(absl::StrCat("saved ", Count(report.thread_count, "thread"), " with ", Count(report.findings.size(), "finding"),
                   ". Read it with: torchbpf analyze ", path == "-" ? "FILE" : path));
  return 0;
}

}  // namespace torchbpf
