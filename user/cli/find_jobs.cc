#include "cli/find_jobs.h"

#include <unistd.h>

#include <algorithm>
#include <iostream>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/time.h"
#include "cli/observe.h"
#include "host/procfs.h"
#include "report/terminal.h"

namespace torchbpf {
namespace {

std::vector<int> RootsAmong(const std::vector<int>& pids) {
  std::vector<int> roots;
  std::ranges::copy_if(pids, std::back_inserter(roots), [&](int pid) {
    return std::ranges::count(pids, ReadStatus(pid).value_or(TaskStatus{}).parent_pid) == 0;
  });
  return roots;
}

}  // namespace

std::string JobTable(const std::vector<engine::ListedJob>& jobs) {
  constexpr absl::string_view kRow = "%-*s  %-10s %-9s %-9s %-8s %-10s %s\n";
  int width = 3;
  for (const engine::ListedJob& job : jobs) width = std::max<int>(width, std::ssize(absl::StrJoin(job.roots, ",")));
  std::string text = absl::StrFormat(kRow, width, "PID", "USER", "SLURM JOB", "RANKS", "AGE", "STATE", "COMMAND");
  for (const engine::ListedJob& job : jobs) {
    absl::StrAppendFormat(&text, kRow, width, absl::StrJoin(job.roots, ","), Printable(job.user),
                          job.slurm_job.empty() ? "-" : Printable(job.slurm_job),
                          job.ranks.empty() ? "-" : absl::StrCat(job.ranks.size()), FormatDuration(job.age_ns),
                          job.state, Printable(job.title));
  }
  return text;
}

absl::StatusOr<std::vector<int>> TheOnlyJob(const JobOptions& options) {
  if (std::vector<int> roots = RootsAmong(engine::PyTorchProcesses()); roots.size() == 1) return roots;
  const absl::StatusOr<std::vector<engine::ListedJob>> jobs = engine::ListJobs(options, ConsoleHooks());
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
