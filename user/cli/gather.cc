// Runs dump on each host of a job through what the cluster already has, and judges the snapshots together.
#include <mutex>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "base/parallel.h"
#include "base/subprocess.h"
#include "base/text.h"
#include "base/time.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/output_file.h"
#include "cli/snapshot_files.h"
#include "cluster/host_list.h"
#include "kernel/requirements.h"
#include "snapshot/snapshot_file.h"

namespace torchbpf {
namespace {

constexpr Nanos kTimeToConnect = 30 * kSecond;
constexpr size_t kMaxFailuresSaid = 10;
constexpr int kMaxFoldersASecond = 100;

struct Targets {
  std::vector<std::string> hosts;
  std::string slurm_job;  // Its plain number, also for a task of an array.
};

absl::StatusOr<Targets> AskSlurm(const std::string& job) {
  const absl::StatusOr<std::string> answer = OutputOf({"squeue", "--noheader", "--jobs=" + job, "--format=%A %T %N"},
                                                      {kTimeToConnect, 1 << 24, StopRequested});
  if (!answer.ok()) {
    return absl::UnavailableError(
        absl::StrCat("cannot find the nodes of Slurm job ", job, " (", answer.status().message(), "). ",
                     absl::IsNotFound(answer.status()) ? "Run this on a login node, or use --hosts."
                                                       : "List your jobs with: squeue --me"));
  }
  const std::vector<std::string> lines = absl::StrSplit(*answer, '\n', absl::SkipWhitespace());
  if (lines.size() > 1) {
    return absl::InvalidArgumentError(
        absl::StrCat("Slurm job ", job, " has ", lines.size(), " parts. Name one of those that squeue lists."));
  }
  const std::vector<std::string> fields = absl::StrSplit(*answer, absl::ByAnyChar(" \n"), absl::SkipEmpty());
  if (fields.size() != 3 || fields[1] != "RUNNING") {
    return absl::FailedPreconditionError(
        absl::StrCat("Slurm job ", job, " is not running. List your jobs with: squeue --me"));
  }
  absl::StatusOr<std::vector<std::string>> hosts = ExpandHostList(fields[2]);
  if (!hosts.ok()) return hosts.status();
  return Targets{*std::move(hosts), fields[0]};
}

absl::StatusOr<Targets> TargetsOf(const GatherOptions& options) {
  if (options.hosts.empty() && options.slurm_job.empty()) {
    return absl::InvalidArgumentError("say where the job runs with --slurm-job ID or --hosts LIST.");
  }
  absl::StatusOr<Targets> targets = options.slurm_job.empty() ? Targets() : AskSlurm(options.slurm_job);
  if (!targets.ok() || options.hosts.empty()) return targets;
  absl::StatusOr<std::vector<std::string>> hosts = ExpandHostList(options.hosts);
  if (!hosts.ok()) return hosts.status();
  return Targets{*std::move(hosts), targets->slurm_job};
}

absl::StatusOr<std::string> MakeFolder(const std::string& wanted) {
  const std::string dated = absl::FormatTime("torchbpf-%Y%m%d-%H%M%S", absl::Now(), absl::LocalTimeZone());
  for (int attempt = 1;; ++attempt) {
    const std::string folder = !wanted.empty() ? wanted : attempt == 1 ? dated : absl::StrCat(dated, "-", attempt);
    const absl::Status status = MakeOutputFolder(folder);
    if (absl::IsAlreadyExists(status) && wanted.empty() && attempt < kMaxFoldersASecond) continue;
    if (!status.ok() && (wanted.empty() || !absl::IsAlreadyExists(status))) {
      return absl::UnavailableError(
          absl::StrCat("cannot make the folder ", folder, ": ", status.message(), ". Give -o another."));
    }
    // Fails before the long part, if it is going to.
    const absl::Status writable = OutputFile(folder + "/snapshots").Create();
    return writable.ok() ? absl::StatusOr<std::string>(folder) : writable;
  }
}

class Gatherer {
 public:
  Gatherer(const GatherOptions& options, Targets targets, std::string folder)
      : options_(options), targets_(std::move(targets)), folder_(std::move(folder)), paths_(targets_.hosts.size()) {}

  // The file of each host: its snapshot, or the reason why there is none.
  absl::StatusOr<std::vector<std::string>> Run() && {
    Say(absl::StrCat("collecting from ", Count(paths_.size(), "host"), " into ", folder_));
    ShowProgress();
    InParallel(paths_.size(), options_.parallel, [this](size_t index) { Keep(index, Fetch(targets_.hosts[index])); });
    if (!trouble_.ok()) return trouble_;
    Say(absl::StrCat(done_ - failed_, " of ", Count(done_, "host"), " answered",
                     failed_ < done_ ? ". Read the snapshots again with: torchbpf analyze " + folder_ : ""));
    if (failed_ == done_) return absl::UnavailableError("there is nothing to judge. Mend the above, and try again.");
    return std::move(paths_);
  }

 private:
  // No word of dump's command needs quoting, so it is the same to a remote shell and to one that takes a list.
  std::vector<std::string> Command(const std::string& host, const std::string& program) const {
    std::vector<std::string> command;
    if (!options_.shell.empty()) {
      std::string shell = absl::StrContains(options_.shell, "{}") ? options_.shell : options_.shell + " {}";
      if (absl::StrContains(shell, " exec") && ContainsAny(shell, {"kubectl ", "oc "}) && absl::EndsWith(shell, "{}")) {
        shell += " --";
      }
      command = {"/bin/sh", "-c", absl::StrReplaceAll(shell, {{"{}", host}}) + " \"$@\"", "sh"};
    } else if (!targets_.slurm_job.empty()) {
      command = {"srun",
                 "--jobid=" + targets_.slurm_job,
                 "--overlap",
                 "--nodes=1",
                 "--ntasks=1",
                 "--nodelist=" + host,
                 "--job-name=torchbpf",
                 "--input=none",
                 "--chdir=/",
                 "--quiet"};
    } else {
      command = {"ssh", "-T", "-o", "BatchMode=yes", host};
    }
    command.insert(command.end(), {program, "dump", "--threshold",
                                   absl::StrCat(options_.threshold / kMillisecond, "ms"), "-o", "-", "--all"});
    if (!targets_.slurm_job.empty()) command.insert(command.end(), {"--slurm-job", targets_.slurm_job});
    return command;
  }

  // Our own path holds where a file system is shared, and the bare name where a package is installed.
  absl::StatusOr<std::string> Fetch(const std::string& host) const {
    if (StopRequested()) return absl::CancelledError("interrupted");
    const Limits limits{options_.timeout > 0 ? options_.timeout : options_.threshold + kTimeToConnect, kMaxSnapshotSize,
                        StopRequested};
    const std::string own = ReadLink("/proc/self/exe");
    const bool try_own = options_.program.empty() && IsHostName(own);  // And so needs no quoting.
    const std::string named = options_.program.empty() ? "torchbpf" : options_.program;
    absl::StatusOr<std::string> answer = OutputOf(Command(host, try_own ? own : named), limits);
    const auto lacks = [&](const std::string& program) {
      const std::string said = absl::AsciiStrToLower(answer.status().message());
      return absl::IsUnknown(answer.status()) && absl::StrContains(answer.status().message(), program) &&
             ContainsAny(said, {"not found", "no such file", "permission denied"}) &&
             !absl::StrContains(said, "torchbpf daemon");
    };
    if (try_own && lacks(own)) answer = OutputOf(Command(host, named), limits);
    if (lacks(named)) {
      return absl::NotFoundError(absl::StrCat(answer.status().message(), ". Install it there, or give --program"));
    }
    // A login script may have printed first.
    const size_t start = answer.ok() ? answer->find("{\"format\":") : 0;
    if (start == std::string::npos) return absl::DataLossError("its answer is no snapshot");
    return answer.ok() ? answer->substr(start) : answer;
  }

  void Keep(size_t index, const absl::StatusOr<std::string>& answer) {
    const std::string& host = targets_.hosts[index];
    const std::string stem = absl::StrCat(folder_, "/", absl::StrReplaceAll(host, {{"/", "%"}}));
    const std::string missing = absl::StrCat(stem, kMissingSuffix);
    const std::string reason(absl::StripPrefix(answer.status().message(), "torchbpf: "));
    paths_[index] = answer.ok() ? stem + ".json" : missing;
    OutputFile file(paths_[index]);
    absl::Status status = file.Create();
    if (status.ok()) status = file.Commit(answer.ok() ? *answer : reason + "\n");
    if (status.ok() && answer.ok()) unlink(missing.c_str());

    const std::lock_guard lock(mutex_);
    trouble_.Update(status);
    ++done_;
    if (!answer.ok() && ++failed_ <= kMaxFailuresSaid) Say(absl::StrCat(host, ": ", reason));
    ShowProgress();
  }

  void ShowProgress() const {
    ShowStatus(absl::StrCat(done_, " of ", Count(paths_.size(), "host"), " done",
                            failed_ > 0 ? absl::StrCat(", ", failed_, " failed") : "",
                            "; Ctrl-C judges what there is"));
  }

  const GatherOptions& options_;
  Targets targets_;
  std::string folder_;
  std::vector<std::string> paths_;
  std::mutex mutex_;
  size_t done_ = 0;
  size_t failed_ = 0;
  absl::Status trouble_;
};

}  // namespace

absl::StatusOr<int> Gather(const GatherOptions& options, const ReportOptions& report) {
  CatchStopSignals();
  RaiseLimits();
  absl::StatusOr<Targets> targets = TargetsOf(options);
  if (!targets.ok()) return targets.status();
  const absl::StatusOr<std::string> folder = MakeFolder(options.folder);
  if (!folder.ok()) return folder.status();
  const absl::StatusOr<std::vector<std::string>> paths = Gatherer(options, *std::move(targets), *folder).Run();
  if (!paths.ok()) return paths.status();
  return AnalyzeFiles(*paths, options.threshold, report);
}

}  // namespace torchbpf
