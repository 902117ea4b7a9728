// Finds the PyTorch jobs of this host.
#include <algorithm>

#include "absl/strings/str_cat.h"
#include "analysis/analysis.h"
#include "analysis/location.h"
#include "base/time.h"
#include "host/accounts.h"
#include "host/capturer.h"
#include "host/procfs.h"
#include "kernel/requirements.h"
#include "monitor/timing.h"
#include "runtimes/c10d/launch.h"
#include "snapshot/subset.h"
#include "torchbpf/engine.h"
#include "torchbpf/names.h"

namespace torchbpf::engine {
namespace {

constexpr int kInspectionsOfASurvey = 6;

// Unlike `watch --once`, it does not end with the first job that has a finding.
absl::StatusOr<Snapshot> Survey(const JobOptions& options, const Hooks& hooks) {
  if (options.ask_daemon && !CheckPrivileges().ok()) {
    if (absl::StatusOr<Snapshot> snapshot = ObserveThroughDaemon(options, hooks); snapshot.ok()) return snapshot;
  }
  const absl::StatusOr<std::unique_ptr<Capturer>> capturer = Capturer::Attach(options.pids, /*budget_share=*/0);
  if (!capturer.ok()) return capturer.status();
  (*capturer)->SetUserCode(options.user_code);
  Snapshot snapshot{.threshold_ns = options.threshold};
  for (int i = 0; i < kInspectionsOfASurvey; ++i) {
    if (i > 0) SleepFor(timing::kOnceForASign / (kInspectionsOfASurvey - 1));
    absl::StatusOr<Inspection> inspection = (*capturer)->TakeInspection();
    if (!inspection.ok()) return inspection.status();
    if (i + 2 >= kInspectionsOfASurvey) snapshot.inspections.push_back(*std::move(inspection));
  }
  return snapshot;
}

ListedJob Summarise(const Snapshot& all, const std::vector<const Process*>& processes, const UserCode& user_code) {
  const Process& oldest = *processes[0];
  const uid_t uid = ReadStatus(oldest.pid).value_or(TaskStatus{}).uid;
  ProcTarget host;
  ListedJob job{.user = FindAccount(uid).value_or(Account{absl::StrCat(uid)}).name,
                .slurm_job = SlurmJobOf(host, oldest.pid),
                .title = TitleOfJob(all.inspections.back(), processes),
                .processes = static_cast<size_t>(std::ranges::count(processes, false, &Process::zombie)),
                .age_ns = all.inspections.back().time_ns - oldest.start_ns,
                .state = "unknown"};
  std::set<int> pids;
  for (const Process* process : processes) pids.insert(process->pid);
  for (const Process* process : processes) {
    if (!pids.contains(process->parent_pid)) job.roots.push_back(process->pid);
  }
  std::set<int> ranks;
  for (const Rank& rank : all.inspections.back().ranks) {
    if (rank.state == Rank::State::kLive && pids.contains(rank.pid)) ranks.insert(rank.rank);
  }
  job.ranks = {ranks.begin(), ranks.end()};
  const Snapshot own = Subset(all, pids);
  if (own.inspections.size() < 2) return job;
  const Report report = Analyze(own, own.threshold_ns, user_code);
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

absl::StatusOr<std::vector<ListedJob>> ListJobs(JobOptions options, const Hooks& hooks) {
  if (const absl::Status status = CheckProc(); !status.ok()) return status;
  std::vector<ListedJob> jobs;
  options.pids = PyTorchProcesses();
  if (options.pids.empty()) return jobs;
  const absl::StatusOr<Snapshot> snapshot = Survey(options, hooks);
  if (!snapshot.ok()) return snapshot.status();
  for (const std::vector<const Process*>& processes : JobsIn(snapshot->inspections.back())) {
    if (std::ranges::all_of(processes, &Process::zombie)) continue;
    jobs.push_back(Summarise(*snapshot, processes, options.user_code));
  }
  return jobs;
}

}  // namespace torchbpf::engine
