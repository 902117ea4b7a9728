#include "runtimes/c10d/anonymous.h"

#include <algorithm>
#include <numeric>

namespace torchbpf {
namespace {

struct View {
  const ProcessView* process;
  LocalGroup* group;
};
using ByName = std::map<std::string, std::vector<View>>;

// The processes that are tied to `first` through communicators.
std::vector<const ProcessView*> JobAround(LocalGroups& local, const ProcessView* first, const ByName& views,
                                          std::set<const ProcessView*>& left) {
  std::vector<const ProcessView*> processes = {first};
  left.erase(first);
  for (size_t i = 0; i < processes.size(); ++i) {  // NOLINT(modernize-loop-convert): it grows.
    for (const LocalGroup& group : local[*processes[i]]) {
      if (!group.anonymous) continue;
      for (const View& view : views.at(group.name)) {
        if (left.erase(view.process) > 0) processes.push_back(view.process);
      }
    }
  }
  return processes;
}

void MakeWorld(LocalGroup& group, const std::string& name) {
  group.store = {StoreKind::kCommunicator, name};
  group.ranks.resize(group.size);
  std::iota(group.ranks.begin(), group.ranks.end(), 0);
}

// A process whose group could not be found still holds its rank, in the communicator that the others' group uses.
void AdoptDefaultGroups(const JobView& job, LocalGroups& local) {
  std::map<std::string, const LocalGroup*> defaults;
  for (const auto& [pid, process] : job.processes) {
    for (const LocalGroup& group : local[process]) {
      if (group.name == "0" && !group.communicator.empty()) defaults[group.communicator] = &group;
    }
  }
  for (const auto& [pid, process] : job.processes) {
    for (LocalGroup& group : local[process]) {
      if (!group.anonymous || !defaults.contains(group.name)) continue;
      const LocalGroup& known = *defaults.at(group.name);
      std::tie(group.name, group.store) = std::tie(known.name, known.store);
      // NCCL counts its launches, which PyTorch's numbers need not match.
      group.anonymous = group.exact = false;
    }
  }
}

}  // namespace

void ChooseWorlds(const JobView& job, LocalGroups& local) {
  AdoptDefaultGroups(job, local);
  ByName views;
  std::set<const ProcessView*> left;
  for (auto& [pid, process] : job.processes) {
    std::list<LocalGroup>& groups = local[process];
    if (groups.empty() || !std::ranges::all_of(groups, &LocalGroup::anonymous)) continue;
    left.insert(&process);
    for (LocalGroup& group : groups) views[group.name].push_back({&process, &group});
  }
  while (!left.empty()) {
    std::vector<const ProcessView*> processes = JobAround(local, *left.begin(), views, left);
    std::ranges::sort(processes, {}, &ProcessView::pid);
    const LocalGroup* world = nullptr;
    for (const LocalGroup& group : local[*processes[0]]) {
      if (views.at(group.name).size() != processes.size()) continue;
      if (world == nullptr || std::tie(group.size, world->name) > std::tie(world->size, group.name)) world = &group;
    }
    if (world != nullptr) {
      for (const View& view : views.at(world->name)) MakeWorld(*view.group, world->name);
      continue;
    }
    // No communicator spans them all, so they are numbered in the order of their pids.
    for (int rank = 0; const ProcessView* process : processes) {
      LocalGroup& group = local[*process].emplace_back(
          LocalGroup{.name = "processes", .rank = rank++, .size = static_cast<int>(processes.size())});
      MakeWorld(group, std::to_string(processes[0]->pid()));
    }
  }
}

void NumberAnonymousGroups(LocalGroups& local, const std::map<int, const ProcessView*>& present) {
  std::map<std::string, std::vector<LocalGroup*>> views;
  int world_size = 0;
  for (const auto& [rank, process] : present) {
    for (LocalGroup& group : local[*process]) {
      world_size = std::max(world_size, static_cast<int>(group.ranks.size()));
      if (!group.anonymous || !group.ranks.empty()) continue;
      group.member.rank = rank;
      views[group.name].push_back(&group);
    }
  }
  for (const auto& [name, groups] : views) {
    const int size = groups[0]->size;
    std::vector<int> ranks(size, -1);
    std::set<int> holders;
    for (const LocalGroup* group : groups) {
      if (group->rank < size) ranks[group->rank] = group->member.rank;
      holders.insert(group->member.rank);
    }
    // Which rank fills a place that no one here holds is certain only if there is no choice.
    std::vector<int> others;
    for (int rank = world_size - 1; rank >= 0; --rank) {
      if (!holders.contains(rank) && (size == world_size || !present.contains(rank))) others.push_back(rank);
    }
    const auto vacant = std::ranges::count(ranks, -1);
    if (std::ssize(others) < vacant) continue;
    for (int& rank : ranks) {
      if (rank >= 0) continue;
      rank = others.back();
      others.pop_back();
    }
    for (LocalGroup* group : groups) {
      group->ranks = ranks;
      group->guessed = vacant > 0 && !others.empty();
      group->exact = group->exact && !group->guessed;
    }
  }
}

}  // namespace torchbpf
