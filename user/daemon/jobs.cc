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

// Long enough for the death of a job to be saved.
constexpr Nanos kIdIsReservedFor = 120 * kSecond;

// They come from the kernel and not from the environment, which a job can set to anything.
WatchedJob NewJob(const std::string& id, const Process& first) {
  WatchedJob job{.labels = {id}, .uid = first.uid.value_or(0), .first_pid = first.pid};
  job.labels.user = FindAccount(job.uid).value_or(Account{std::to_string(job.uid)}).name;
  AddCgroupLabels(first.pid, job.labels);
  ProcTarget host;
  job.labels.slurm_job = SlurmJobOfStep(host, first.pid);
  return job;
}

}  // namespace

const Jobs::Member* Jobs::Known(const Process& process) const {
  const auto found = members_.find(process.pid);
  const bool same = found != members_.end() && found->second.start_ns == process.start_ns &&
                    found->second.uid == process.uid.value_or(0);
  return same ? &found->second : nullptr;
}

// A job can outlive its first process, whose pid is then free for that of another.
std::string Jobs::NewId(const Process& first, const std::map<std::string, WatchedJob>& taken) {
  std::string id = absl::StrCat(first.pid);
  for (int number = 2;
       taken.contains(id) || used_ids_.try_emplace(id, UsedId{first.start_ns}).first->second.start_ns != first.start_ns;
       ++number) {
    id = absl::StrCat(first.pid, ".", number);
  }
  return id;
}

void Jobs::Update(const Inspection& inspection) {
  JobTies ties;
  std::map<int, int> families;
  for (const Process& process : inspection.processes) {
    if (const Member* known = Known(process)) {
      ties.known.emplace_back(process.pid, families.try_emplace(known->family, process.pid).first->second);
    }
  }
  std::vector<std::vector<const Process*>> found = JobsIn(inspection, ties);
  // If a job comes apart, the older part keeps its name.
  std::ranges::sort(found, {}, [](const auto& job) { return std::pair(job[0]->start_ns, job[0]->pid); });
  std::map<std::string, WatchedJob> jobs;
  std::map<int, Member> members;
  for (const std::vector<const Process*>& processes : found) {
    if (std::ranges::all_of(processes, &Process::zombie)) continue;
    const auto heir = std::ranges::find_if(processes, [&](const Process* process) {
      return Known(*process) != nullptr && !jobs.contains(Known(*process)->job);
    });
    const std::string id = heir != processes.end() ? Known(**heir)->job : NewId(*processes[0], jobs);
    WatchedJob& job = jobs[id] = heir != processes.end() ? jobs_.at(id) : NewJob(id, *processes[0]);
    job.pids.clear();
    used_ids_[id].seen_at = inspection.time_ns;
    for (const Process* process : processes) {
      job.pids.insert(process->pid);
      members[process->pid] = {process->start_ns, job.uid, 0, id};
    }
  }
  ties.only_met = true;
  for (const std::vector<const Process*>& family : JobsIn(inspection, ties)) {
    for (const Process* process : family) {
      if (members.contains(process->pid)) members[process->pid].family = family[0]->pid;
    }
  }
  std::erase_if(used_ids_, [&](const auto& id) { return inspection.time_ns - id.second.seen_at > kIdIsReservedFor; });
  jobs_ = std::move(jobs);
  members_ = std::move(members);
}

std::set<std::string> Jobs::IdsOf(const std::set<int>& pids) const {
  std::set<std::string> ids;
  for (const int pid : pids) {
    if (members_.contains(pid)) ids.insert(members_.at(pid).job);
  }
  return ids;
}

const WatchedJob* Jobs::Of(int pid) const { return members_.contains(pid) ? &jobs_.at(members_.at(pid).job) : nullptr; }

}  // namespace torchbpf
