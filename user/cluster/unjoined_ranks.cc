#include "cluster/unjoined_ranks.h"

#include <algorithm>
#include <set>

#include "absl/container/btree_set.h"
#include "base/files.h"
#include "rules/user_code.h"

namespace torchbpf {
namespace {

struct Forming {
  std::set<StoreId> stores;
  std::set<std::string> scripts;
  absl::btree_set<int> missing;
  std::set<std::optional<uint32_t>> users;
};

std::string ScriptOf(const Inspection& inspection, int pid) {
  const auto main = std::ranges::find(inspection.threads, pid, &Thread::tid);
  if (main == inspection.threads.end() || !main->stack) return "";
  const auto outermost = std::find_if(main->stack->rbegin(), main->stack->rend(), [](const Frame& frame) {
    return frame.user || (frame.python && frame.file != "<string>" && IsUserSource(frame.file, {}));
  });
  return outermost != main->stack->rend() ? outermost->file : "";
}

// The group that the thread waits to join, or else one whose work its GPU has not finished. -1 if there is none.
int IncompleteGroup(const Inspection& inspection, const Thread& thread) {
  const Resource* resource = thread.wait ? &inspection.resources[thread.wait->resource] : nullptr;
  if (resource != nullptr && resource->in_group && resource->in_group->joining) return resource->in_group->group;
  if (resource == nullptr || !resource->on_device) return -1;
  const auto device = std::ranges::find(inspection.devices, thread.pid, &Device::pid);
  return device != inspection.devices.end() && !device->queue.empty() ? device->queue[0].group : -1;
}

// The jobs in which someone may wait for a process that is in no group: it has not joined yet, or it has left.
std::map<StoreId, Forming> FormingJobs(const std::vector<Snapshot>& snapshots, const JobNames& names) {
  std::map<StoreId, Forming> jobs;
  std::set<std::pair<const Forming*, const int*>> counted;
  for (size_t index = 0; index < snapshots.size(); ++index) {
    const Inspection& inspection = snapshots[index].inspections.back();
    for (const Thread& thread : inspection.threads) {
      const int awaited = IncompleteGroup(inspection, thread);
      if (awaited < 0) continue;
      const Group& group = inspection.groups[awaited];
      Forming& job = jobs[names[index].at(group.job)];
      job.stores.insert(group.job);
      const auto process = std::ranges::find(inspection.processes, thread.pid, &Process::pid);
      job.users.insert(process != inspection.processes.end() ? process->uid : std::nullopt);
      job.scripts.insert(ScriptOf(inspection, thread.pid));
      if (counted.emplace(&job, group.ranks.begin()).second) job.missing.insert(group.ranks.begin(), group.ranks.end());
    }
  }
  for (size_t index = 0; index < snapshots.size(); ++index) {
    for (const Rank& rank : snapshots[index].inspections.back().ranks) {
      const auto job = jobs.find(names[index].at(rank.job));
      if (job != jobs.end() && rank.state == Rank::State::kLive) job->second.missing.erase(rank.rank);
    }
  }
  return jobs;
}

bool Fits(const Inspection& inspection, const Process& process, const Forming& job) {
  const Claim& claim = *process.claim;
  const bool same_user = !process.uid || job.users.contains(process.uid) || job.users.contains(std::nullopt);
  if (!same_user || !job.missing.contains(claim.rank)) return false;
  if (claim.job.empty()) {
    const std::string script = ScriptOf(inspection, process.pid);
    return !script.empty() && job.scripts.contains(script);
  }
  return std::ranges::any_of(job.stores, [&](const StoreId& store) {
    const bool alike = (store.kind() == StoreKind::kLoopback) == (claim.job.kind() == StoreKind::kLoopback);
    return alike ? store.SameOnEveryHost() && store == claim.job : store.MayBe(claim.job);
  });
}

}  // namespace

void AddUnjoinedRanks(std::vector<Snapshot>& snapshots, JobNames& names) {
  const auto has_claim = [](const Snapshot& snapshot) {
    return std::ranges::any_of(snapshot.inspections.back().processes,
                               [](const Process& one) { return one.claim.has_value(); });
  };
  if (std::ranges::none_of(snapshots, has_claim)) return;
  const std::map<StoreId, Forming> jobs = FormingJobs(snapshots, names);
  std::map<std::pair<StoreId, int>, std::vector<std::pair<size_t, int>>> claimants;
  for (size_t index = 0; index < snapshots.size(); ++index) {
    const Inspection& inspection = snapshots[index].inspections.back();
    for (const Process& process : inspection.processes) {
      std::vector<StoreId> fitting;
      for (const auto& [name, job] : jobs) {
        if (process.claim && Fits(inspection, process, job)) fitting.push_back(name);
      }
      if (fitting.size() == 1) claimants[{fitting[0], process.claim->rank}].emplace_back(index, process.pid);
    }
  }
  for (const auto& [place, processes] : claimants) {
    if (processes.size() != 1) continue;
    const auto [index, pid] = processes[0];
    names[index][place.first] = place.first;
    for (Inspection& inspection : snapshots[index].inspections) {
      inspection.ranks.push_back({place.first, place.second, Rank::State::kLive, pid});
    }
  }
}

}  // namespace torchbpf
