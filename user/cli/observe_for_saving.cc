#include "base/subprocess.h"
#include "base/text.h"
#include "cli/console.h"
#include "cli/find_jobs.h"
#include "cli/observe.h"
#include "cli/record.h"
#include "kernel/requirements.h"
#include "snapshot/snapshot_file.h"

namespace torchbpf {
namespace {

constexpr Nanos kTimeToAttach = 60 * kSecond;

absl::StatusOr<Snapshot> ObserveThroughSudo(const CaptureOptions& capture, const DumpOptions& options) {
  const Nanos time = options.slow ? options.duration : capture.threshold;
  std::vector<std::string> command = SavingCommand(ReadLink("/proc/self/exe"), options.slow, time);
  command.insert(command.begin(), {"sudo", "-n"});
  if (capture.budget != kDefaultBudget) command.push_back(absl::StrCat("--overhead-budget=", 100 * capture.budget));
  for (const int pid : capture.pids) command.push_back(absl::StrCat("--pid=", pid));
  if (options.all) command.emplace_back("--all");
  if (!options.slurm_job.empty()) command.push_back("--slurm-job=" + options.slurm_job);
  const absl::StatusOr<std::string> answer = OutputOf(command, {time + kTimeToAttach, kMaxSnapshotSize, StopRequested});
  return answer.ok() ? ParseSnapshot(*answer) : answer.status();
}

}  // namespace

std::vector<std::string> SavingCommand(const std::string& program, bool slow, Nanos time) {
  return {program,
          slow ? "slow" : "dump",
          "-o",
          "-",
          slow ? "--duration" : "--threshold",
          absl::StrCat(time / kMillisecond, "ms")};
}

absl::StatusOr<Snapshot> ObserveForSaving(CaptureOptions capture, const DumpOptions& options) {
  const CaptureOptions asked = capture;
  capture.for_merging = true;
  if (options.all || !options.slurm_job.empty()) {
    std::ranges::copy(PyTorchProcesses(options.slurm_job), std::back_inserter(capture.pids));
  }
  const bool exist = std::ranges::all_of(asked.pids, [](int pid) { return ResolvePid(pid).ok(); });
  if (exist && !CheckPrivileges().ok()) {
    absl::StatusOr<Snapshot> snapshot = absl::NotFoundError("");
    // Given no pids, the daemon picks out all of a user's processes.
    if (!options.slow && (options.slurm_job.empty() || !capture.pids.empty())) {
      snapshot = ObserveThroughDaemon(options.slurm_job.empty() ? asked : capture);
    }
    if (!snapshot.ok() && geteuid() != 0) snapshot = ObserveThroughSudo(asked, options);
    if (snapshot.ok()) return snapshot;
  }
  if (capture.pids.empty()) {
    return absl::NotFoundError(absl::StrCat(
        "no process ", options.slurm_job.empty() ? "" : "of Slurm job " + options.slurm_job + " ",
        "on this host has loaded PyTorch", geteuid() == 0 ? "" : ", as far as you may see", ". Name one with --pid."));
  }
  return options.slow ? RecordTimelines(capture, options.duration) : ObserveDirectly(capture);
}

}  // namespace torchbpf
