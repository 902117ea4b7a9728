#include "snapshot/subset.h"

#include <algorithm>

#include "analysis/wait_graph.h"
#include "base/id_map.h"
#include "base/sort_by_key.h"

namespace torchbpf {
namespace {

template <typename T>
std::vector<T> Of(const std::vector<T>& all, const std::set<int>& pids) {
  std::vector<T> kept;
  std::ranges::copy_if(all, std::back_inserter(kept), [&](const T& element) { return pids.contains(element.pid); });
  return kept;
}

// Returns each old index's new one, or -1.
std::vector<int> CopyGroups(const Inspection& inspection, const std::set<int>& pids, const std::set<int>& others,
                            Inspection& part) {
  std::set<StoreId> jobs;
  for (const Rank& rank : Of(inspection.ranks, pids)) jobs.insert(rank.job);
  std::set<std::pair<StoreId, int>> hidden;
  for (const Rank& rank : inspection.ranks) {
    if (!jobs.contains(rank.job)) continue;
    if (others.contains(rank.pid)) hidden.emplace(rank.job, rank.rank);
    part.ranks.push_back(others.contains(rank.pid) ? Rank{rank.job, rank.rank, Rank::State::kUnseen} : rank);
  }
  if (!hidden.empty()) part.gaps.push_back({GapCode::kRankUnseen, "some ranks of the job belong to another user"});
  std::vector<int> indices;
  for (const Group& group : inspection.groups) {
    indices.push_back(jobs.contains(group.job) ? static_cast<int>(part.groups.size()) : -1);
    if (indices.back() < 0) continue;
    std::erase_if(part.groups.emplace_back(group).members, [&](const Member& member) {
      return hidden.contains({group.job, member.rank});
    });
  }
  return indices;
}

// Their pids.
std::set<int> RanksThatHaveMet(const Inspection& inspection) {
  std::set<std::pair<StoreId, int>> members;
  for (const Group& group : inspection.groups) {
    for (const Member& member : group.members) members.emplace(group.job, member.rank);
  }
  std::set<int> pids;
  for (const Rank& rank : inspection.ranks) {
    if (members.contains({rank.job, rank.rank})) pids.insert(rank.pid);
  }
  for (const Thread& thread : inspection.threads) {
    const Resource* resource = thread.wait ? &inspection.resources[thread.wait->resource] : nullptr;
    if (resource != nullptr && resource->in_group && resource->in_group->joining) pids.erase(thread.pid);
  }
  return pids;
}

// The keys of the processes that are left out. One that provides what another needs stands as an unwatched party.
// analysis/providers.h says which keys are equal.
class LeftOutKeys {
 public:
  LeftOutKeys(const Inspection& inspection, const std::set<int>& pids) {
    if (std::ranges::all_of(inspection.resources, [](const Resource& resource) { return resource.needs.empty(); })) {
      return;
    }
    for (const std::vector<const Process*>& job : JobsIn(inspection)) {
      for (const Process* process : job) scopes_[process->pid] = {process->uid, job[0]->pid};
    }
    for (const Thread& thread : inspection.threads) {
      if (thread.wait) users_[thread.wait->resource].insert(scopes_[thread.pid].first);
      if (pids.contains(thread.pid)) continue;
      for (const Provision& provision : thread.provides) providers_.emplace(Scoped(thread, provision.key), thread.pid);
    }
  }

  // `index` is that of `resource` in the whole inspection.
  void Apply(const Thread& waiter, int index, Resource& resource) {
    if (resource.needs.empty()) return;
    // Any of its waiters may have stated the needs.
    if (users_[index].size() > 1) resource.needs.clear();
    for (const Key& key : resource.needs) {
      const auto provider = providers_.find(Scoped(waiter, key));
      if (provider == providers_.end()) continue;
      resource.parties = {{Party::Kind::kOutside, provider->second}};
      return;
    }
  }

 private:
  using User = std::optional<uint32_t>;
  using ScopedKey = std::tuple<User, int, absl::string_view>;

  ScopedKey Scoped(const Thread& thread, const Key& key) {
    const auto [user, job] = scopes_[thread.pid];
    return {user, key.on_any_host && !key.name.starts_with("rule:") ? 0 : job, key.name};
  }

  std::map<int, std::pair<User, int>> scopes_;  // By pid: its user and its job.
  std::map<int, std::set<User>> users_;         // By resource: those of its waiters.
  std::map<ScopedKey, int> providers_;
};

}  // namespace

Inspection Subset(const Inspection& inspection, const std::set<int>& pids) {
  Inspection part{.time_ns = inspection.time_ns,
                  .processes = Of(inspection.processes, pids),
                  .threads = Of(inspection.threads, pids),
                  .devices = Of(inspection.devices, pids),
                  .host_events = inspection.host_events,
                  .probes = inspection.probes,
                  .connections = Of(inspection.connections, pids),
                  .timelines = Of(inspection.timelines, pids)};
  std::set<int> others;
  for (const Process& process : inspection.processes) {
    if (!pids.contains(process.pid)) others.insert(process.pid);
  }
  std::ranges::copy_if(inspection.gaps, std::back_inserter(part.gaps),
                       [&](const Gap& gap) { return gap.pid == 0 || pids.contains(gap.pid); });
  const std::vector<int> groups = CopyGroups(inspection, pids, others, part);
  for (Device& device : part.devices) {
    std::erase_if(device.queue, [&](const Queued& queued) { return groups[queued.group] < 0; });
    for (Queued& queued : device.queue) queued.group = groups[queued.group];
  }
  std::map<int, int> resources;
  LeftOutKeys left_out(inspection, pids);
  for (Thread& thread : part.threads) {
    if (!thread.wait) continue;
    const auto [slot, is_new] = resources.try_emplace(thread.wait->resource, part.resources.size());
    thread.wait->resource = slot->second;
    if (!is_new) continue;
    Resource& resource = part.resources.emplace_back(inspection.resources[slot->first]);
    left_out.Apply(thread, slot->first, resource);
    if (resource.in_group && (resource.in_group->group = groups[resource.in_group->group]) < 0) {
      resource.in_group.reset();
    }
    for (Party& party : resource.parties) {
      const bool unwatched = party.kind == Party::Kind::kOutside && party.pid != 0;
      if (others.contains(party.pid) || unwatched) {
        party = {Party::Kind::kOutside, party.pid, 0, "pid " + std::to_string(party.pid)};
      }
    }
  }
  return part;
}

Snapshot Subset(const Snapshot& snapshot, const std::set<int>& pids) {
  Snapshot part{snapshot.host, snapshot.unix_time, snapshot.threshold_ns, {},
                snapshot.job,  snapshot.exits,     snapshot.captured_by};
  for (const Inspection& inspection : snapshot.inspections) {
    if (Inspection kept = Subset(inspection, pids); !kept.threads.empty()) part.inspections.push_back(std::move(kept));
  }
  return part;
}

std::vector<std::vector<const Process*>> JobsIn(const Inspection& inspection, const JobTies& more) {
  IdMap<int> indices;
  for (const Process& process : inspection.processes) {
    if (!indices.Has(process.pid)) indices[process.pid] = static_cast<int>(&process - inspection.processes.data());
  }
  Edges ties(inspection.processes.size());
  const auto tie = [&](int pid, int other) {
    if (!indices.Has(pid) || !indices.Has(other)) return;
    if (inspection.processes[indices[pid]].uid != inspection.processes[indices[other]].uid) return;
    ties[indices[pid]].push_back(indices[other]);
    ties[indices[other]].push_back(indices[pid]);
  };
  for (const Process& process : inspection.processes) tie(process.pid, process.parent_pid);
  for (const auto& [pid, other] : more.known) tie(pid, other);
  const std::set<int> met = more.only_met ? RanksThatHaveMet(inspection) : std::set<int>();
  std::map<StoreId, int> first_ranks;
  for (const Rank& rank : inspection.ranks) {
    if (rank.state != Rank::State::kLive || (more.only_met && !met.contains(rank.pid))) continue;
    tie(rank.pid, first_ranks.try_emplace(rank.job, rank.pid).first->second);
  }
  std::vector<std::vector<const Process*>> jobs;
  std::vector<bool> open(ties.size(), true);
  for (int first = 0; first < std::ssize(ties); ++first) {
    if (!open[first]) continue;
    std::vector<const Process*>& job = jobs.emplace_back();
    for (const int index : Reachable(ties, {first}, open)) {
      open[index] = false;
      job.push_back(&inspection.processes[index]);
    }
    SortByKey(job, [](const Process* process) { return std::pair(process->start_ns, process->pid); });
  }
  return jobs;
}

}  // namespace torchbpf
