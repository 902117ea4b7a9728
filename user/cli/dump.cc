#include <algorithm>

#include "absl/strings/strip.h"
#include "analysis/analysis.h"
#include "base/subprocess.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/observe.h"
#include "cli/output_file.h"
#include "kernel/requirements.h"
#include "runtimes/ranks/launch.h"
#include "snapshot/snapshot_file.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxProcesses = 1 << 20;
constexpr Nanos kTimeToAttach = 60 * kSecond;

absl::Status AddPyTorchProcesses(const std::string& slurm_job, std::vector<int>& pids) {
  for (const int pid : NumberedEntries("/proc", kMaxProcesses)) {
    if (!UsesTorchOrNccl(pid) && !WasLaunchedAsRank(pid)) continue;
    if (ResolvePid(pid).ok() && (slurm_job.empty() || SlurmJobOf(pid) == slurm_job)) pids.push_back(pid);
  }
  if (!pids.empty()) return absl::OkStatus();
  return absl::NotFoundError(absl::StrCat("no process ", slurm_job.empty() ? "" : "of Slurm job " + slurm_job + " ",
                                          "on this host has loaded PyTorch. Name one with --pid."));
}

absl::StatusOr<Snapshot> ObserveThroughSudo(const CaptureOptions& capture, const DumpOptions& options) {
  std::vector<std::string> command = {"sudo",
                                      "-n",
                                      ReadLink("/proc/self/exe"),
                                      "dump",
                                      "-o",
                                      "-",
                                      "--threshold",
                                      absl::StrCat(capture.threshold / kMillisecond, "ms")};
  if (capture.budget != kDefaultBudget) command.push_back(absl::StrCat("--overhead-budget=", 100 * capture.budget));
  for (const int pid : capture.pids) command.push_back(absl::StrCat("--pid=", pid));
  if (options.all) command.emplace_back("--all");
  if (!options.slurm_job.empty()) command.push_back("--slurm-job=" + options.slurm_job);
  const absl::StatusOr<std::string> answer =
      OutputOf(command, {capture.threshold + kTimeToAttach, kMaxSnapshotSize, StopRequested});
  if (answer.ok()) return ParseSnapshot(*answer);
  if (absl::string_view said = answer.status().message(); absl::ConsumePrefix(&said, "torchbpf: ")) {
    return absl::UnavailableError(said);
  }
  return absl::PermissionDeniedError(
      absl::StrCat("dump needs root, but this host has no torchbpf daemon to ask, and 'sudo -n' failed (",
                   answer.status().message(), "). Run it with sudo, or have the daemon started here."));
}

absl::StatusOr<Snapshot> Observe(CaptureOptions capture, const DumpOptions& options) {
  const CaptureOptions asked = capture;
  const bool privileged = CheckPrivileges().ok();
  capture.for_merging = true;
  absl::StatusOr<Snapshot> snapshot = absl::PermissionDeniedError("");
  // The daemon can pick out a user's processes by itself.
  const bool by_search = !options.slurm_job.empty() || (options.all && privileged);
  const absl::Status found = by_search ? AddPyTorchProcesses(options.slurm_job, capture.pids) : absl::OkStatus();
  if (found.ok()) snapshot = ObserveOnce(capture);
  if (privileged || geteuid() == 0 || !absl::IsPermissionDenied(snapshot.status())) {
    return found.ok() ? snapshot : found;
  }
  snapshot = ObserveThroughSudo(asked, options);
  return snapshot.ok() || found.ok() ? snapshot : found;
}

}  // namespace

absl::StatusOr<int> Dump(CaptureOptions capture, const DumpOptions& options) {
  if (!options.all && options.slurm_job.empty() && capture.pids.empty()) {
    return absl::InvalidArgumentError("say what to save with --pid N, --slurm-job ID or --all.");
  }
  CatchStopSignals();
  OutputFile file(options.output);
  if (const absl::Status status = file.Create(); !status.ok()) return status;
  const absl::StatusOr<Snapshot> snapshot = Observe(std::move(capture), options);
  if (!snapshot.ok()) return snapshot.status();
  if (snapshot->looks.back().threads.empty()) {
    return absl::NotFoundError(
        "the job ended before it could be saved. Use 'torchbpf run' to watch one from its start.");
  }
  if (const absl::Status status = file.Commit(SerializeSnapshot(*snapshot)); !status.ok()) return status;
  const Report report = Analyze(*snapshot, snapshot->threshold_ns);
  Say(absl::StrCat("saved ", Count(report.thread_count, "thread"), " with ", Count(report.findings.size(), "finding"),
                   ". Read it with: torchbpf analyze ", options.output == "-" ? "FILE" : options.output));
  return 0;
}

}  // namespace torchbpf
