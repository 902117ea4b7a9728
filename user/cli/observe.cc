#include "cli/observe.h"

#include <algorithm>

#include "base/files.h"
#include "base/subprocess.h"
#include "base/text.h"
#include "base/time.h"
#include "cli/console.h"
#include "rules/rules.h"
#include "snapshot/snapshot_file.h"

namespace torchbpf {
namespace {

constexpr Nanos kTimeToAttach = 60 * kSecond;
constexpr int kBarWidth = 30;

void ShowRecording(Nanos elapsed, Nanos duration) {
  const auto done =
      static_cast<int>(kBarWidth * std::min(static_cast<double>(elapsed) / static_cast<double>(duration), 1.0));
  ShowStatus(absl::StrCat("Recording [", std::string(done, '#'), std::string(kBarWidth - done, '.'), "] ",
                          elapsed / kSecond, "s of ", FormatDuration(duration), "; Ctrl-C keeps what there is"));
}

void ShowConfirming(Nanos left) {
  ShowStatus(absl::StrCat("Watching whether a wait lasts; at most ", FormatDuration(left), " more"));
}

absl::StatusOr<Snapshot> ObserveThroughSudo(const JobOptions& job, const DumpOptions& options) {
  const Nanos time = options.slow ? options.duration : job.threshold;
  std::vector<std::string> command = SavingCommand(ReadLink("/proc/self/exe"), options.slow, time, job.user_code);
  command.insert(command.begin(), {"sudo", "-n"});
  if (job.budget != engine::kDefaultBudget) command.push_back(absl::StrCat("--overhead-budget=", 100 * job.budget));
  for (const int pid : job.pids) command.push_back(absl::StrCat("--pid=", pid));
  if (options.all) command.emplace_back("--all");
  if (!options.slurm_job.empty()) command.push_back("--slurm-job=" + options.slurm_job);
  const absl::StatusOr<std::string> answer = OutputOf(command, {time + kTimeToAttach, kMaxSnapshotSize, StopRequested});
  return answer.ok() ? ParseSnapshot(*answer) : answer.status();
}

}  // namespace

engine::Hooks ConsoleHooks() { return {CatchStopSignals, StopRequested, Say, ShowRecording, ShowConfirming}; }

std::vector<std::string> SavingCommand(const std::string& program, bool slow, Nanos time, const UserCode& user_code) {
  std::vector<std::string> command = {program,
                                      slow ? "slow" : "dump",
                                      "-o",
                                      "-",
                                      slow ? "--duration" : "--threshold",
                                      absl::StrCat(time / kMillisecond, "ms")};
  if (user_code.locals) command.emplace_back("--locals");
  if (!user_code.rules) return command;
  for (const std::string& file : user_code.rules->user_files) command.push_back("--rules=" + file);
  return command;
}

absl::StatusOr<Snapshot> ObserveForSaving(JobOptions job, const DumpOptions& options) {
  const JobOptions asked = job;
  job.for_merging = true;
  job.ask_daemon = false;
  if (options.all || !options.slurm_job.empty()) {
    std::ranges::copy(engine::PyTorchProcesses(options.slurm_job), std::back_inserter(job.pids));
  }
  if (engine::LacksPrivileges(asked)) {
    absl::StatusOr<Snapshot> snapshot = absl::NotFoundError("");
    // Given no pids, the daemon picks out all of a user's processes.
    if (!options.slow && (options.slurm_job.empty() || !job.pids.empty())) {
      snapshot = engine::ObserveThroughDaemon(options.slurm_job.empty() ? asked : job, ConsoleHooks());
    }
    if (!snapshot.ok() && geteuid() != 0) snapshot = ObserveThroughSudo(asked, options);
    if (snapshot.ok()) return snapshot;
  }
  if (job.pids.empty()) {
    return absl::NotFoundError(absl::StrCat(
        "no process ", options.slurm_job.empty() ? "" : "of Slurm job " + options.slurm_job + " ",
        "on this host has loaded PyTorch", geteuid() == 0 ? "" : ", as far as you may see", ". Name one with --pid."));
  }
  absl::StatusOr<Snapshot> snapshot = options.slow ? engine::RecordTimelines(job, options.duration, ConsoleHooks())
                                                   : engine::Observe(job, ConsoleHooks());
  ShowStatus("");
  return snapshot;
}

}  // namespace torchbpf
