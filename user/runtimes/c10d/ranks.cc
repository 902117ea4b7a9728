#include "runtimes/c10d/ranks.h"

#include <algorithm>
#include <numeric>

#include "base/text.h"
#include "runtimes/c10d/anonymous.h"
#include "runtimes/c10d/call_sites.h"
#include "runtimes/c10d/joining.h"
#include "runtimes/c10d/launch.h"
#include "runtimes/c10d/missing_ranks.h"

namespace torchbpf {
namespace {

using python::Interpreter;

struct KnownRanks {
  std::map<std::string, std::vector<int>> by_group;
};

struct KnownJobs {
  std::map<StoreId, MissingRanks> by_store;
};

using FileId = std::pair<uint64_t, uint64_t>;  // A device and an inode.

struct StoreFiles {
  std::map<StoreId, FileId> by_store;
};

struct RankProcess {
  const ProcessView* process;
  int rank;
  bool secondary;
};

// Fills in who the members of a group are. False if that cannot be known.
bool CompleteGroup(const python::Interpreters& pythons, const ProcessView& process, LocalGroup& group) {
  if (group.anonymous && group.ranks.empty()) return false;
  if (group.from_launcher) {
    const Launch launch = LaunchOf(pythons, process);
    if (!launch.rank) return false;
    group.rank = *launch.rank;
    group.size = std::max(launch.world_size.value_or(0), group.rank + 1);
    group.store = launch.store;
  }
  if (group.ranks.empty() && (group.name == "0" || (group.joining && !group.on_device) || group.from_launcher)) {
    group.ranks.resize(group.size);
    std::iota(group.ranks.begin(), group.ranks.end(), 0);
  }
  if (Interpreter* python = pythons.Of(process); group.ranks.empty() && python != nullptr) {
    std::vector<int>& known =
        process.State<KnownRanks>().by_group[absl::StrCat(group.store.name(), " ", group.name, " ", group.rank)];
    if (std::ssize(known) != group.size) known = RanksOfGroup(*python, group.name);
    group.ranks = known;
  }
  // One that torch.distributed does not know of is a world of its own.
  if (group.ranks.empty() && !group.anonymous && !group.store.empty() && !group.joining && group.rank < group.size) {
    group.store = {StoreKind::kOther, absl::StrCat(group.store.name(), "/", group.name)};
    group.standalone = true;
    group.ranks.resize(group.size);
    std::iota(group.ranks.begin(), group.ranks.end(), 0);
  }
  if (std::ssize(group.ranks) != group.size) return false;
  group.member.rank = group.ranks[group.rank];
  return true;
}

// One name can stand for a group on the CPU, for one on the GPU, and for the making of the latter's communicator.
int LayerOf(const LocalGroup& group, const std::list<LocalGroup>& all) {
  if (group.on_device && group.joining) return 2;
  const auto on_cpu = [&](const LocalGroup& other) {
    return other.name == group.name && other.world == group.world && !other.on_device && !other.joining;
  };
  return group.on_device && std::ranges::any_of(all, on_cpu) ? 1 : 0;
}

// The ranks here that share a store.
struct World {
  StoreId store;
  std::map<int, const ProcessView*> present;
  std::map<int, const ProcessView*> primary;  // Those of them that are known by their rank in this one.
};

// Gives each of the process's groups its world. False if it has no group that can be placed.
bool AssignWorlds(const python::Interpreters& pythons, const ProcessView& process, std::list<LocalGroup>& groups,
                  std::map<StoreId, std::vector<RankProcess>>& by_store) {
  const auto weight = [](const LocalGroup& group) {
    return std::pair(group.name == "0" && !group.standalone, group.size);
  };
  const LocalGroup* main = nullptr;
  for (LocalGroup& group : groups) {
    if (!CompleteGroup(pythons, process, group)) {
      group.ranks.clear();
    } else if (main == nullptr || weight(group) > weight(*main)) {
      main = &group;
    }
  }
  if (main == nullptr) return false;
  by_store[main->store].push_back({&process, main->member.rank, false});
  std::set<StoreId> worlds;
  for (LocalGroup& group : groups) {
    group.secondary = !group.ranks.empty() && !group.anonymous && !group.from_launcher && !group.store.empty() &&
                      (group.standalone || !main->store.empty()) && !group.store.MayBe(main->store);
    group.world = group.secondary ? group.store : main->store;
    if (group.secondary && worlds.insert(group.world).second) {
      by_store[group.world].push_back({&process, group.member.rank, true});
    }
  }
  return true;
}

// Asked once, as the file may be on a server, each mount of which can be another device. Zeros if it is not known.
FileId FileOfStore(const ProcessView& process, const StoreId& store) {
  FileId& file = process.State<StoreFiles>().by_store[store];
  if (file != FileId()) return file;
  const std::string path = store.name().substr(absl::string_view(RowOf(store.kind()).prefix).size());
  const FileStamp stamp = process.target->StampOfJobFile(process.live_tid(), path);
  return file = {process.target->IsLocalDevice(process.live_tid(), stamp.device) ? stamp.device : 0, stamp.inode};
}

// A name is no evidence between two users, nor a path where it means two files.
std::vector<std::vector<RankProcess>> SplitNamesakes(const JobView& job, const StoreId& store,
                                                     const std::vector<RankProcess>& members) {
  const bool by_file =
      store.kind() == StoreKind::kFile &&
      std::ranges::any_of(members,
                          [&](const RankProcess& member) {
                            return job.RootOf(member.process->pid()) != job.RootOf(members[0].process->pid());
                          }) &&
      std::ranges::all_of(members,
                          [&](const RankProcess& member) { return FileOfStore(*member.process, store) != FileId(); });
  std::map<std::pair<uint32_t, FileId>, std::vector<RankProcess>> by_place;
  for (const RankProcess& member : members) {
    by_place[{member.process->uid(), by_file ? FileOfStore(*member.process, store) : FileId()}].push_back(member);
  }
  std::vector<std::vector<RankProcess>> parts;
  parts.reserve(by_place.size());
  for (auto& [place, part] : by_place) parts.push_back(std::move(part));
  return parts;
}

// Two jobs can name their stores alike, in containers for one. Then the launcher tells them apart.
std::map<StoreId, World> SortIntoJobs(const JobView& job, const std::map<StoreId, std::vector<RankProcess>>& by_store) {
  std::map<StoreId, World> jobs;
  for (const auto& [store, namesakes] : by_store) {
    const std::vector<std::vector<RankProcess>> parts = SplitNamesakes(job, store, namesakes);
    for (const std::vector<RankProcess>& members : parts) {
      const StoreId name = parts.size() > 1 ? store.UnderLauncher(members[0].process->pid()) : store;
      std::set<int> ranks;
      const bool distinct =
          std::ranges::all_of(members, [&](const RankProcess& member) { return ranks.insert(member.rank).second; });
      for (const auto& [process, rank, secondary] : members) {
        World& world = jobs[distinct && !store.empty() ? name : name.UnderLauncher(process->parent_pid())];
        world.store = store;
        if (world.present.emplace(rank, process).second && !secondary) world.primary.emplace(rank, process);
      }
    }
  }
  return jobs;
}

// The ranks that such a process is to join may all be on other hosts. What a rank starts only inherits its settings.
void NoteClaims(const RankEvidence& evidence, RankReadings& readings) {
  std::set<int> ranks;
  for (const Rank& rank : readings.ranks) ranks.insert(rank.pid);
  for (const auto& [pid, process] : evidence.job.processes) {
    const ProcessView* parent = evidence.job.FindProcess(process.parent_pid());
    const auto main = process.threads.find(pid);
    std::optional<Claim>& claim = readings.memberships[process].claim;
    if (ranks.contains(pid) || main == process.threads.end() || !evidence.roles.Of(process).may_be_rank() ||
        evidence.python.VersionOf(process).empty() ||
        (parent != nullptr && (ranks.contains(parent->pid()) || readings.memberships.Of(*parent).claim))) {
      claim.reset();
    } else if (main->second.ran) {
      const Launch launch = LaunchOf(evidence.python, process);
      const bool claims = launch.rank && launch.world_size != 1 && !IsLauncher(evidence.job, evidence.python, process);
      claim = claims ? std::optional(Claim{*launch.rank, launch.store}) : std::nullopt;
    }
  }
}

// Some calls take a number and leave no entry, as a monitored barrier does. Where only some ranks have made one, their
// records are numbered differently, and would seem to differ.
void DropMisalignedHistories(const World& world, LocalGroups& local) {
  std::map<std::string, std::vector<LocalMember*>> by_group;
  for (const auto& [rank, process] : world.present) {
    for (LocalGroup& group : local[*process]) {
      if (group.member.drift && group.world == world.store) by_group[group.name].push_back(&group.member);
    }
  }
  for (const auto& [name, members] : by_group) {
    if (std::ranges::adjacent_find(members, std::not_equal_to(), &LocalMember::drift) == members.end()) continue;
    for (LocalMember* member : members) member->recent.clear();
  }
}

void AddJob(const RankEvidence& evidence, const StoreId& store, const World& world, MissingRanks& missing,
            RankReadings& readings) {
  const std::map<int, const ProcessView*>& present = world.present;
  // A launcher need not say how large the world is. It is at least as large as its highest rank.
  for (const auto& [rank, process] : present) {
    for (LocalGroup& local : readings.local[*process]) {
      while (local.from_launcher && local.world == world.store && std::ssize(local.ranks) <= present.rbegin()->first) {
        local.ranks.push_back(static_cast<int>(local.ranks.size()));
      }
    }
  }
  NumberAnonymousGroups(readings.local, world.primary);
  DropMisalignedHistories(world, readings.local);
  // Ranks that disagree on a group's members are in different groups, and so wait for each other.
  std::map<std::tuple<std::string, std::vector<int>, int>, int> indices;
  std::set<int> wanted;
  bool connected = false;
  bool all_standalone = true;
  size_t most_on_this_host = 0;
  for (const auto& [rank, process] : present) {
    std::list<LocalGroup>& locals = readings.local[*process];
    for (LocalGroup& local : locals) {
      if (std::ssize(local.ranks) <= local.rank || local.size == 0 || local.world != world.store) continue;
      all_standalone = all_standalone && (local.standalone || local.secondary);
      const auto [slot, is_new] =
          indices.try_emplace({local.name, local.ranks, LayerOf(local, locals)}, readings.groups.size());
      if (is_new) {
        readings.groups.push_back({.job = store,
                                   .name = local.name,
                                   .backend = local.backend,
                                   .ranks = local.ranks,
                                   .layer = LayerOf(local, locals),
                                   .guessed = local.guessed,
                                   .meshed = local.meshed});
        wanted.insert(local.ranks.begin(), local.ranks.end());
      }
      local.index = slot->second;
      Group& group = readings.groups[local.index];
      group.exact = group.exact && local.exact;
      group.on_device = group.on_device || (local.on_device && !local.joining);
      group.uncounted = group.uncounted || local.uncounted;
      connected = connected || (!local.joining && local.connected);
      if (local.one_host) most_on_this_host = std::max(most_on_this_host, local.ranks.size());
      if (!group.members.empty() && group.members.back().rank == local.member.rank) continue;
      LocalMember member = local.member;
      for (std::vector<Operation>* operations : {&member.pending, &member.recent}) {
        for (Operation& operation : *operations) operation = WithGlobalRanks(operation, local);
      }
      group.members.push_back({member.rank, member.issued, member.issuer_tid, std::move(member.pending),
                               std::move(member.recent), std::move(member.launches), member.completion_unknown,
                               member.counts_transfers});
    }
  }
  for (Rank& rank : missing.Take(evidence, store, present, wanted,
                                 {connected, most_on_this_host == wanted.size(), all_standalone})) {
    rank.secondary = present.contains(rank.rank) ? !world.primary.contains(rank.rank) : world.primary.empty();
    readings.ranks.push_back(std::move(rank));
  }
}

}  // namespace

void ReadGroupsBeingJoined(const JobView& job, const python::Interpreters& pythons, LocalGroups& groups) {
  for (const auto& [pid, process] : job.processes) {
    Interpreter* python = pythons.Of(process);
    if (python == nullptr) continue;
    for (const auto& [tid, thread] : python->threads()) {
      if (std::optional<LocalGroup> group = GroupBeingJoined(*python, thread)) {
        groups[process].push_back(*std::move(group));
      }
    }
  }
}

RankReadings MatchRanks(const JobView& job, const python::Interpreters& pythons, const ProcessRoles& roles,
                        LocalGroups groups) {
  RankReadings readings{.local = std::move(groups)};
  ChooseWorlds(job, readings.local);
  std::map<StoreId, std::vector<RankProcess>> by_store;
  for (const auto& [pid, process] : job.processes) {
    if (Interpreter* python = pythons.Of(process)) AddCallSites(*python, readings.local[process]);
    Membership& membership = readings.memberships[process] = process.State<Membership>();
    membership.is_rank = AssignWorlds(pythons, process, readings.local[process], by_store);
    membership.joins = std::ranges::any_of(readings.local[process], &LocalGroup::joining);
    if (!membership.is_rank || membership.slurm_job) continue;
    membership.slurm_job = SlurmJobOf(job.target, process.live_tid());
    membership.torch_version = TorchVersionOf(pythons.Of(process));
  }
  const RankEvidence evidence{job, pythons, roles, readings.memberships};
  auto& known = job.states.Get<KnownJobs>().by_store;
  auto before = std::exchange(known, {});
  for (const auto& [store, world] : SortIntoJobs(job, by_store)) {
    known.insert(before.extract(store));
    AddJob(evidence, store, world, known[store], readings);
  }
  std::ranges::stable_sort(readings.ranks, std::greater(), &Rank::secondary);
  NoteClaims(evidence, readings);
  for (const auto& [pid, process] : job.processes) process.State<Membership>() = readings.memberships.Of(process);
  return readings;
}

}  // namespace torchbpf
