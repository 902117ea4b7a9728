#include "cli/find_jobs.h"

#include <algorithm>
#include <iostream>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "analysis/analysis.h"
#include "base/time.h"
#include "cli/observe.h"
#include "host/accounts.h"
#include "host/procfs.h"
#include "kernel/requirements.h"
#include "monitor/timing.h"
#include "report/terminal.h"
#include "runtimes/c10d/launch.h"
#include "snapshot/subset.h"
#include "torchbpf/names.h"

namespace torchbpf {
namespace {

constexpr int kLooksOfASurvey = 6;

std::vector<int> RootsAmong(const std::vector<int>& pids) {
  std::vector<int> roots;
  std::ranges::copy_if(pids, std::back_inserter(roots), [&](int pid) {
    return std::ranges::count(pids, ReadStatus(pid).value_or(TaskStatus{}).parent_pid) == 0;
  });
  return roots;
}

// Unlike `watch --once`, it does not end with the first job that has a finding.
absl::StatusOr<Snapshot> Survey(const CaptureOptions& options) {
  if (!CheckPrivileges().ok()) {
    if (absl::StatusOr<Snapshot> snapshot = ObserveThroughDaemon(options); snapshot.ok()) return snapshot;
  }
  const absl::StatusOr<std::unique_ptr<Capturer>> capturer = Capturer::Attach(options.pids, /*budget_share=*/0);
  if (!capturer.ok()) return capturer.status();
  Snapshot snapshot{.threshold_ns = options.threshold};
  for (int i = 0; i < kLooksOfASurvey; ++i) {
    if (i > 0) SleepFor(timing::kOnceForASign / (kLooksOfASurvey - 1));
    absl::StatusOr<Look> look = (*capturer)->TakeLook();
    if (!look.ok()) return look.status();
    if (i + 2 >= kLooksOfASurvey) snapshot.looks.push_back(*std::move(look));
  }
  return snapshot;
}

ListedJob Summarise(const Snapshot& all, const std::vector<const Process*>& processes) {
  const Process& oldest = *processes[0];
  const uid_t uid = ReadStatus(oldest.pid).value_or(TaskStatus{}).uid;
  ProcTarget host;
  ListedJob job{.user = FindAccount(uid).value_or(Account{absl::StrCat(uid)}).name,
                .slurm_job = SlurmJobOf(host, oldest.pid),
                .title = oldest.title.empty() ? oldest.name : oldest.title,
                .processes = static_cast<size_t>(std::ranges::count(processes, false, &Process::zombie)),
                .age_ns = all.looks.back().time_ns - oldest.start_ns,
                .state = "unknown"};
  std::set<int> pids;
  for (const Process* process : processes) pids.insert(process->pid);
  for (const Process* process : processes) {
    if (!pids.contains(process->parent_pid)) job.roots.push_back(process->pid);
  }
  std::set<int> ranks;
  for (const Rank& rank : all.looks.back().ranks) {
    if (rank.state == Rank::State::kLive && pids.contains(rank.pid)) ranks.insert(rank.rank);
  }
  job.ranks = {ranks.begin(), ranks.end()};
  const Snapshot own = Subset(all, pids);
  if (own.looks.size() < 2) return job;
  const Report report = Analyze(own, own.threshold_ns);
  const auto unreadable = [](const Gap& gap) { return gap.code == GapCode::kProcessUnreadable; };
  if (!report.findings.empty()) {
    job.state = NameOf(report.findings[0].kind);
  } else if (std::ranges::none_of(report.gaps, unreadable)) {
    job.state = NameOf(report.progress.state);
  }
  return job;
}

}  // namespace

std::vector<int> PyTorchProcesses(const std::string& slurm_job) {
  ProcTarget host;
  std::vector<int> pids;
  for (const int pid : host.ListPids()) {
    if (!UsesTorchOrNccl(pid) && !WasLaunchedAsRank(host, pid)) continue;
    if (ResolvePid(pid).ok() && (slurm_job.empty() || SlurmJobOf(host, pid) == slurm_job)) pids.push_back(pid);
  }
  return pids;
}

absl::StatusOr<std::vector<ListedJob>> ListJobs(const std::string& socket) {
  if (const absl::Status status = CheckProc(); !status.ok()) return status;
  std::vector<ListedJob> jobs;
  const std::vector<int> pids = PyTorchProcesses();
  if (pids.empty()) return jobs;
  const absl::StatusOr<Snapshot> snapshot = Survey({.pids = pids, .socket = socket});
  if (!snapshot.ok()) return snapshot.status();
  for (const std::vector<const Process*>& processes : JobsIn(snapshot->looks.back())) {
    if (!std::ranges::all_of(processes, &Process::zombie)) jobs.push_back(Summarise(*snapshot, processes));
  }
  return jobs;
}

std::string JobTable(const std::vector<ListedJob>& jobs) {
  constexpr absl::string_view kRow = "%-*s  %-10s %-9s %-9s %-8s %-10s %s\n";
  int width = 3;
  for (const ListedJob& job : jobs) width = std::max<int>(width, std::ssize(absl::StrJoin(job.roots, ",")));
  std::string text = absl::StrFormat(kRow, width, "PID", "USER", "SLURM JOB", "RANKS", "AGE", "STATE", "COMMAND");
  for (const ListedJob& job : jobs) {
    absl::StrAppendFormat(&text, kRow, width, absl::StrJoin(job.roots, ","), Printable(job.user),
                          job.slurm_job.empty() ? "-" : Printable(job.slurm_job),
                          job.ranks.empty() ? "-" : absl::StrCat(job.ranks.size()), FormatDuration(job.age_ns),
                          job.state, Printable(job.title));
  }
  return text;
}

absl::StatusOr<std::vector<int>> TheOnlyJob(const std::string& socket) {
  if (std::vector<int> roots = RootsAmong(PyTorchProcesses()); roots.size() == 1) return roots;
  const absl::StatusOr<std::vector<ListedJob>> jobs = ListJobs(socket);
  if (!jobs.ok()) return jobs.status();
  if (jobs->size() == 1) return jobs->front().roots;
  if (jobs->empty()) {
    return absl::NotFoundError(absl::StrCat(
        "no process ", geteuid() == 0 ? "" : "of yours ",
        "on this host has loaded PyTorch. Name one with --pid N, or reach other hosts with 'torchbpf gather'."));
  }
  std::cerr << JobTable(*jobs);
  return absl::InvalidArgumentError(absl::StrCat("there are ", jobs->size(),
                                                 " jobs. Choose one with --pid, such as --pid ",
                                                 absl::StrJoin(jobs->back().roots, ","), "."));
}

}  // namespace torchbpf
