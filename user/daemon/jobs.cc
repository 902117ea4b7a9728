#include "daemon/jobs.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "host/accounts.h"
#include "host/host_target.h"
#include "host/procfs.h"
#include "snapshot/subset.h"
#include "target/slurm_steps.h"

namespace torchbpf {
namespace {

// They come from the kernel and not from the environment, which a job can set to anything.
WatchedJob NewJob(const std::string& id, int pid) {
  WatchedJob job{{id}};
  if (const std::optional<TaskStatus> status = ReadStatus(pid)) {
    job.uid = status->uid;
    job.labels.user = FindAccount(status->uid).value_or(Account{std::to_string(status->uid)}).name;
  }
  AddCgroupLabels(pid, job.labels);
  ProcTarget host;
  job.labels.slurm_job = SlurmJobOfStep(host, pid);
  return job;
}

}  // namespace

void Jobs::Update(const Look& look) {
  std::map<std::string, WatchedJob> jobs;
  std::map<int, std::pair<Nanos, std::string>> ids;
  for (const std::vector<const Process*>& processes : JobsIn(look)) {
    if (std::ranges::all_of(processes, &Process::zombie)) continue;
    const auto known = std::ranges::find_if(processes, [&](const Process* process) {
      return ids_.contains(process->pid) && ids_.at(process->pid).first == process->start_ns;
    });
    const std::string id = known != processes.end() ? ids_.at((*known)->pid).second : absl::StrCat(processes[0]->pid);
    WatchedJob& job = jobs[id];
    if (job.pids.empty()) {
      job = known != processes.end() ? WatchedJob{jobs_.at(id).labels, {}, jobs_.at(id).uid}
                                     : NewJob(id, processes[0]->pid);
    }
    for (const Process* process : processes) {
      job.pids.insert(process->pid);
      ids[process->pid] = {process->start_ns, id};
    }
  }
  jobs_ = std::move(jobs);
  ids_ = std::move(ids);
}

const WatchedJob* Jobs::Of(int pid) const { return ids_.contains(pid) ? &jobs_.at(ids_.at(pid).second) : nullptr; }

}  // namespace torchbpf
