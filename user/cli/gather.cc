// Runs dump or slow on each host of a job through what the cluster already has, and judges the snapshots together.
#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/host_list.h"
#include "base/parallel.h"
#include "base/subprocess.h"
#include "base/text.h"
#include "base/time.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/fan_out.h"
#include "cli/gather_folder.h"
#include "cli/observe.h"
#include "cli/output_file.h"
#include "cli/redaction.h"
#include "kernel/requirements.h"
#include "redact/redact.h"
#include "rules/rules.h"
#include "snapshot/snapshot_file.h"

namespace torchbpf {
namespace {

constexpr Nanos kTimeToConnect = 30 * kSecond;
constexpr size_t kMaxFailuresSaid = 10;
constexpr size_t kHostsAtATime = 128;

struct Node {
  std::string host;
  std::string slurm_job;  // A plain number. Each task of an array and each part of a heterogeneous job has its own.
  std::string het_group;  // The index of that part.
};

struct Targets {
  std::vector<Node> nodes;
  std::string first_part;  // Of a heterogeneous job. Its number stands for the whole.
  bool allocated = false;  // It runs, so srun can reach its nodes.
  bool incidents = false;  // What the daemons have saved is wanted, and no new inspection.
};

// Slurm's commands take options from variables, which a shell inside an allocation has plenty of. Some would refuse
// our step, and SLURM_LABELIO would corrupt its snapshot. Those that say how to reach the cluster stay.
void ForgetSlurmOptions() {
  std::vector<std::string> names;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string name(*entry, std::strcspn(*entry, "="));
    if (StartsWithAny(name, {"SLURM_", "SRUN_", "SQUEUE_"}) &&
        !StartsWithAny(name, {"SLURM_CONF", "SLURM_CLUSTERS", "SLURM_JWT", "SLURM_SACK_"})) {
      names.push_back(name);
    }
  }
  for (const std::string& name : names) unsetenv(name.c_str());
}

// squeue forgets a job a few minutes after its end. sacct knows it for longer, where there is accounting.
absl::StatusOr<std::string> DescribeSlurmJob(const std::string& job) {
  const Limits limits{kTimeToConnect, 1 << 24, StopRequested};
  absl::StatusOr<std::string> queued =
      OutputOf({"squeue", "--noheader", "--states=all", "--jobs=" + job, "--format=%i|%A|%T|%N"}, limits);
  // Of a job that is completing, squeue lists only the nodes that are not released yet.
  const bool completing = queued.ok() && absl::StrContains(*queued, "|COMPLETING|");
  if (!completing && (queued.ok() ? !queued->empty() : !absl::IsUnknown(queued.status()))) return queued;
  absl::StatusOr<std::string> ended = OutputOf({"sacct", "--noheader", "--allocations", "--parsable2", "--jobs=" + job,
                                                "--format=JobID,JobIDRaw,State,NodeList"},
                                               limits);
  if (ended.ok() && !ended->empty()) {
    return completing ? absl::StrReplaceAll(*ended, {{"|RUNNING|", "|COMPLETING|"}}) : ended;
  }
  if (completing) {
    Say("the job is completing, so Slurm may have left out some of its nodes. Name them all with --hosts.");
  }
  return queued;
}

// The parts of heterogeneous job 7 are listed as 7+0, 7+1 and so on. The second half is empty for any other job.
std::pair<std::string, std::string> SplitPartName(absl::string_view listing) {
  return absl::StrSplit(listing.substr(0, listing.find('|')), '+');
}

absl::StatusOr<Targets> AskSlurm(const std::string& job) {
  absl::StatusOr<std::string> answer = DescribeSlurmJob(job);
  // The plain number of a later part lists only that part.
  const auto [whole, first_listed] = SplitPartName(answer.value_or(""));
  if (!first_listed.empty() && whole != job) answer = DescribeSlurmJob(whole);
  if (!answer.ok()) {
    return absl::UnavailableError(
        absl::StrCat("cannot find the nodes of Slurm job ", job, " (", answer.status().message(), "). ",
                     absl::IsNotFound(answer.status())
                         ? "Run this on a login node, or use --hosts."
                         : "List your jobs with: squeue --me. For one that has ended, add --incidents and --hosts."));
  }
  const std::vector<std::string> lines = absl::StrSplit(*answer, '\n', absl::SkipWhitespace());
  const absl::Status not_running = absl::FailedPreconditionError(
      absl::StrCat("Slurm job ", job, " is not running. List your jobs with: squeue --me"));
  Targets targets{.first_part = first_listed.empty() ? "" : whole};
  for (const std::string& line : lines) {
    const std::vector<std::string> fields = absl::StrSplit(line, '|', absl::SkipWhitespace());
    const std::string het_group = SplitPartName(line).second;
    if (het_group.empty() && lines.size() > 1) {
      return absl::InvalidArgumentError(
          absl::StrCat("Slurm job ", job, " has ", lines.size(), " parts. Name one of those that squeue lists."));
    }
    if (fields.size() != 4 || absl::StrContains(fields[3], ' ') ||
        IsOneOf(fields[2], {"PENDING", "CONFIGURING", "SUSPENDED"})) {
      return not_running;
    }
    const absl::StatusOr<std::vector<std::string>> hosts = ExpandHostList(fields[3]);
    if (!hosts.ok()) return hosts.status();
    for (const std::string& host : *hosts) targets.nodes.push_back({host, fields[1], het_group});
    targets.allocated = targets.allocated || fields[2] == "RUNNING";
  }
  if (targets.nodes.empty()) return not_running;
  return targets;
}

// A host that Slurm does not list is asked all the same, and srun then says what is wrong with it.
std::vector<Node> NodesOn(const std::vector<std::string>& hosts, const std::vector<Node>& listed,
                          const std::string& slurm_job) {
  std::multimap<std::string, const Node*> by_host;
  for (const Node& node : listed) by_host.emplace(node.host, &node);
  std::vector<Node> nodes;
  for (const std::string& host : hosts) {
    const auto [first, end] = by_host.equal_range(host);
    for (auto node = first; node != end; ++node) nodes.push_back(*node->second);
    if (first == end) nodes.emplace_back(listed.empty() ? Node{.slurm_job = slurm_job} : listed[0]).host = host;
  }
  return nodes;
}

// Ranks of different Slurm jobs are not taken for one job's, so the parts of a heterogeneous job need one number.
absl::StatusOr<std::string> Renumbered(absl::string_view bytes, const std::string& part, const std::string& whole) {
  absl::StatusOr<Snapshot> snapshot = ParseSnapshot(bytes);
  if (!snapshot.ok()) return snapshot.status();
  for (Inspection& inspection : snapshot->inspections) {
    for (Process& process : inspection.processes) {
      if (process.slurm_job == part) process.slurm_job = whole;
    }
  }
  return SerializeSnapshot(*snapshot);
}

absl::StatusOr<Targets> TargetsOf(const GatherOptions& options) {
  if (options.hosts.empty() && options.slurm_job.empty()) {
    return absl::InvalidArgumentError("say where the job runs with --slurm-job ID or --hosts LIST.");
  }
  const bool needs_slurm = !options.slurm_job.empty() && !(options.incidents && !options.hosts.empty());
  if (!needs_slurm && !std::ranges::all_of(options.slurm_job, absl::ascii_isdigit)) {
    return absl::InvalidArgumentError("with --incidents and --hosts, give --slurm-job the job's plain number.");
  }
  absl::StatusOr<Targets> targets = needs_slurm ? AskSlurm(options.slurm_job) : Targets();
  if (!targets.ok()) return targets;
  targets->incidents = options.incidents || (needs_slurm && !targets->allocated);
  if (options.hosts.empty()) return targets;
  const absl::StatusOr<std::vector<std::string>> hosts = ExpandHostList(options.hosts);
  if (!hosts.ok()) return hosts.status();
  targets->nodes = NodesOn(*hosts, targets->nodes, options.slurm_job);
  return targets;
}

class Gatherer {
 public:
  Gatherer(const GatherOptions& options, const ReportOptions& report, Targets targets, std::string folder)
      : options_(options),
        report_(report),
        targets_(std::move(targets)),
        folder_(std::move(folder)),
        paths_(targets_.nodes.size()) {}

  // The file of each host: its snapshot, or the reason why there is none.
  absl::StatusOr<std::vector<std::string>> Run() && {
    std::set<std::string> stems;
    for (const Node& node : targets_.nodes) stems.insert(StemOf(node));
    if (absl::Status status = SetEarlierFilesAside(folder_, stems); !status.ok()) return status;
    Say(absl::StrCat("collecting ", targets_.incidents ? "incidents " : "", "from ", Count(paths_.size(), "host"),
                     " into ", folder_));
    ShowProgress();
    if (options_.shell.empty() && options_.parallel == 0) AskEachPartInOneStep();
    // Asking a node by itself also tells why it has given no snapshot.
    InParallel(paths_.size(), options_.parallel != 0 ? options_.parallel : kHostsAtATime, [this](size_t index) {
      if (paths_[index].empty()) Keep(index, AsKept(Fetch(targets_.nodes[index])));
    });
    if (!trouble_.ok()) return trouble_;
    Say(absl::StrCat(done_ - failed_, " of ", Count(done_, "host"), " answered",
                     failed_ < done_ ? ". Read the snapshots again with: torchbpf analyze " + folder_ : ""));
    if (failed_ > 0 && !options_.slurm_job.empty() && !targets_.allocated && options_.shell.empty()) {
      Say("where ssh admits only users who have a job on the node, add: --shell 'srun -N1 -n1 -t2 -Q -w {}'");
    }
    if (failed_ == done_) return absl::UnavailableError("there is nothing to judge. Mend the above, and try again.");
    return std::move(paths_);
  }

 private:
  Nanos TimeOnHost() const { return options_.slow ? options_.duration : options_.threshold; }

  Limits LimitsOfHost() const {
    return {options_.timeout > 0 ? options_.timeout : TimeOnHost() + kTimeToConnect, kMaxSnapshotSize, StopRequested};
  }

  // Our own path holds where a file system is shared, and the bare name where a package is installed.
  std::string NamedProgram() const { return options_.program.empty() ? "torchbpf" : options_.program; }
  std::string FirstProgram() const {
    const std::string own = ReadLink("/proc/self/exe");
    return options_.program.empty() && IsHostName(own) ? own : NamedProgram();  // It needs no quoting.
  }

  // For `count` nodes of the part that `node` is in. Without a `list`, those are all of them.
  std::vector<std::string> Srun(const Node& node, size_t count, const std::string& list) const {
    std::vector<std::string> command = {"srun",
                                        "--jobid=" + (node.het_group.empty() ? node.slurm_job : targets_.first_part),
                                        "--overlap",
                                        "--gres=none",  // Or the step would ask its nodes for all the GPUs of the job.
                                        absl::StrCat("--nodes=", count),
                                        absl::StrCat("--ntasks=", count),
                                        "--job-name=torchbpf",
                                        "--input=none",
                                        "--chdir=/",
                                        "--quiet"};
    if (!list.empty()) command.push_back("--nodelist=" + list);
    if (!node.het_group.empty()) command.push_back("--het-group=" + node.het_group);
    return command;
  }

  // No word of it needs quoting, so it is the same to a remote shell and to one that takes a list.
  std::vector<std::string> CommandOnHost(const std::string& program, const std::string& slurm_job) const {
    std::vector<std::string> command = {program, "incidents", "-o", "-"};
    if (!targets_.incidents) {
      command = SavingCommand(program, options_.slow, TimeOnHost(), options_.user_code);
      command.emplace_back("--all");
    }
    if (!slurm_job.empty()) command.insert(command.end(), {"--slurm-job", slurm_job});
    return command;
  }

  std::vector<std::string> Command(const Node& node, const std::string& program, const std::string& slurm_job) const {
    const std::string& host = node.host;
    std::vector<std::string> command;
    if (!options_.shell.empty()) {
      std::string shell = absl::StrContains(options_.shell, "{}") ? options_.shell : options_.shell + " {}";
      if (absl::StrContains(shell, " exec") && ContainsAny(shell, {"kubectl ", "oc "}) && absl::EndsWith(shell, "{}")) {
        shell += " --";
      }
      command = {"/bin/sh", "-c", absl::StrReplaceAll(shell, {{"{}", host}}) + " \"$@\"", "sh"};
    } else if (targets_.allocated) {
      command = Srun(node, 1, host);
    } else {
      command = {"ssh", "-T", "-o", "BatchMode=yes", host};
    }
    std::ranges::move(CommandOnHost(program, slurm_job), std::back_inserter(command));
    return command;
  }

  void AskEachPartInOneStep() {
    std::map<std::string, std::map<std::string, size_t>> parts;  // Each host's index.
    for (size_t index = 0; index < targets_.nodes.size(); ++index) {
      parts[targets_.nodes[index].slurm_job].emplace(targets_.nodes[index].host, index);
    }
    InParallel(parts.size(), kHostsAtATime, [&](size_t part) {
      AskInOneStep(std::move(std::next(parts.begin(), static_cast<ptrdiff_t>(part))->second));
    });
  }

  // Nothing where a single round of our own reaches them all.
  std::optional<FanOut> FanOutTo(const Node& first, const std::vector<std::string>& hosts) const {
    if (!targets_.allocated) return hosts.size() > kHostsAtATime ? ParallelSsh(hosts) : std::nullopt;
    return SlurmStep(Srun(first, hosts.size(), options_.hosts.empty() ? "" : absl::StrJoin(hosts, ",")));
  }

  void AskInOneStep(std::map<std::string, size_t> waiting) {
    const Node& first = targets_.nodes[waiting.begin()->second];
    std::vector<std::string> hosts;
    hosts.reserve(waiting.size());
    for (const auto& [host, index] : waiting) hosts.push_back(host);
    const std::optional<FanOut> fan_out = FanOutTo(first, hosts);
    if (!fan_out) return;
    const auto on_answer = [&](const std::string& host, const std::string& output) {
      const absl::string_view snapshot = FindSnapshot(output);
      const auto answered = waiting.extract(host);
      if (snapshot.empty() || !answered) return;
      Keep(answered.mapped(), AsKept(IsLaterPart(first) ? Renumbered(snapshot, first.slurm_job, targets_.first_part)
                                                        : std::string(snapshot)));
    };
    const absl::Status status =
        RunOnAll(*fan_out, CommandOnHost(FirstProgram(), first.slurm_job), NamedProgram(), LimitsOfHost(), on_answer);
    if (!absl::IsDeadlineExceeded(status)) return;
    for (const auto& [host, index] : waiting) Keep(index, status);
  }

  bool IsLaterPart(const Node& node) const {
    return !targets_.first_part.empty() && node.slurm_job != targets_.first_part;
  }

  absl::StatusOr<std::string> Fetch(const Node& node) const {
    absl::StatusOr<std::string> answer = Ask(node, node.slurm_job);
    if (!IsLaterPart(node)) return answer;
    if (answer.ok()) return Renumbered(*answer, node.slurm_job, targets_.first_part);
    // Where only the environment tells a process's job, it has the first part's number.
    const bool none_found = absl::StrContains(answer.status().message(), "of Slurm job " + node.slurm_job);
    return none_found ? Ask(node, targets_.first_part) : answer;
  }

  absl::StatusOr<std::string> Ask(const Node& node, const std::string& slurm_job) const {
    if (StopRequested()) return absl::CancelledError("interrupted");
    const Limits limits = LimitsOfHost();
    const std::string first = FirstProgram();
    const std::string named = NamedProgram();
    absl::StatusOr<std::string> answer = OutputOf(Command(node, first, slurm_job), limits);
    const auto lacks = [&](const std::string& program) {
      const std::string said = absl::AsciiStrToLower(answer.status().message());
      return absl::IsUnknown(answer.status()) && absl::StrContains(answer.status().message(), program) &&
             ContainsAny(said, {"not found", "no such file", "permission denied"}) &&
             !absl::StrContains(said, "torchbpf daemon");
    };
    if (first != named && lacks(first)) answer = OutputOf(Command(node, named, slurm_job), limits);
    if (lacks(named)) {
      return absl::NotFoundError(absl::StrCat(answer.status().message(), ". Install it there, or give --program"));
    }
    if (!answer.ok()) return answer;
    const absl::string_view snapshot = FindSnapshot(*answer);
    if (snapshot.empty()) return absl::DataLossError("its answer is no snapshot");
    return std::string(snapshot);
  }

  // Hosts are redacted here, so that the key never leaves this process, and their torchbpf may be an older one.
  absl::StatusOr<std::string> AsKept(absl::StatusOr<std::string> answer) const {
    if (!answer.ok() || !report_.redaction) return answer;
    absl::StatusOr<Snapshot> snapshot = ParseSnapshot(*answer);
    if (!snapshot.ok()) return snapshot.status();
    RedactIfAsked(*snapshot, report_);
    return SerializeSnapshot(*snapshot);
  }

  // Two parts of a job can share a node.
  std::string NameOf(const Node& node) const {
    return IsLaterPart(node) ? absl::StrCat(node.host, "+", node.slurm_job) : node.host;
  }
  std::string StemOf(const Node& node) const {
    return report_.redaction ? RedactedHost(NameOf(node), *report_.redaction)
                             : absl::StrReplaceAll(NameOf(node), {{"/", "%"}});
  }

  void Keep(size_t index, const absl::StatusOr<std::string>& answer) {
    const Node& node = targets_.nodes[index];
    const std::string reason(absl::StripPrefix(answer.status().message(), "torchbpf: "));
    paths_[index] = absl::StrCat(folder_, "/", StemOf(node), answer.ok() ? ".json" : engine::kMissingSuffix);
    const std::string excuse = report_.redaction ? kRedactedReason : reason + "\n";
    const absl::Status status = OutputFile(paths_[index]).CreateAndCommit(answer.ok() ? *answer : excuse);

    const std::lock_guard lock(mutex_);
    trouble_.Update(status);
    ++done_;
    if (!answer.ok() && ++failed_ <= kMaxFailuresSaid) Say(absl::StrCat(NameOf(node), ": ", reason));
    ShowProgress();
  }

  void ShowProgress() const {
    ShowStatus(absl::StrCat(done_, " of ", Count(paths_.size(), "host"), " done",
                            failed_ > 0 ? absl::StrCat(", ", failed_, " failed") : "",
                            "; Ctrl-C judges what there is"));
  }

  const GatherOptions& options_;
  const ReportOptions& report_;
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
  // ssh hands the command to a shell, and srun does not, so no quoting suits both.
  if (options.user_code.rules && !std::ranges::all_of(options.user_code.rules->user_files, IsHostName)) {
    return absl::InvalidArgumentError(
        "--rules: for gather, a path may have only letters, digits and ._-:@/. Move the file.");
  }
  CatchStopSignals();
  RaiseLimits();
  if (!options.slurm_job.empty() && options.shell.empty()) ForgetSlurmOptions();
  absl::StatusOr<Targets> targets = TargetsOf(options);
  if (!targets.ok()) return targets.status();
  if (options.slow && targets->incidents) {
    return absl::FailedPreconditionError(
        "the job has ended, so it has no pace. Leave out --slow to see its incidents.");
  }
  const absl::StatusOr<std::string> folder =
      report.redaction ? MakeEmptyFolder(options.folder) : MakeGatherFolder(options.folder);
  if (!folder.ok()) return folder.status();
  const Nanos threshold = targets->incidents ? 0 : options.threshold;
  const bool taken_together = !targets->incidents;
  const absl::StatusOr<std::vector<std::string>> paths = Gatherer(options, report, *std::move(targets), *folder).Run();
  if (!paths.ok()) return paths.status();
  absl::StatusOr<Snapshot> merged =
      engine::LoadSnapshots(*paths, {threshold, taken_together, report.needs_all_threads()});
  return merged.ok() ? PrintVerdict(*std::move(merged), AfterRedaction(report)) : merged.status();
}

}  // namespace torchbpf
