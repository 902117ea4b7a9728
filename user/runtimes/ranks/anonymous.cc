#include "runtimes/ranks/anonymous.h"

#include <algorithm>
#include <numeric>

namespace torchbpf {
namespace {

struct View {
  ProcessView* process;
  LocalGroup* group;
};
using ByName = std::map<std::string, std::vector<View>>;

// The processes that are tied to `first` through communicators.
std::vector<ProcessView*> JobAround(Scene& scene, ProcessView* first, const ByName& views,
                                    std::set<ProcessView*>& left) {
  std::vector<ProcessView*> job = {first};
  left.erase(first);
  for (size_t i = 0; i < job.size(); ++i) {  // NOLINT(modernize-loop-convert): it grows.
    for (const LocalGroup& group : LocalGroups::Of(scene, *job[i])) {
      if (!group.anonymous) continue;
      for (const View& view : views.at(group.name)) {
        if (left.erase(view.process) > 0) job.push_back(view.process);
      }
    }
  }
  return job;
}

void MakeWorld(LocalGroup& group, const std::string& name) {
  group.store = "communicator:" + name;
  group.ranks.resize(group.size);
  std::iota(group.ranks.begin(), group.ranks.end(), 0);
}

}  // namespace

void ChooseWorlds(Scene& scene) {
  ByName views;
  std::set<ProcessView*> left;
  for (auto& [pid, process] : scene.processes) {
    std::list<LocalGroup>& groups = LocalGroups::Of(scene, process);
    if (groups.empty() || !std::ranges::all_of(groups, &LocalGroup::anonymous)) continue;
    left.insert(&process);
    for (LocalGroup& group : groups) views[group.name].push_back({&process, &group});
  }
  while (!left.empty()) {
    std::vector<ProcessView*> job = JobAround(scene, *left.begin(), views, left);
    std::ranges::sort(job, {}, &ProcessView::pid);
    const LocalGroup* world = nullptr;
    for (const LocalGroup& group : LocalGroups::Of(scene, *job[0])) {
      if (views.at(group.name).size() != job.size()) continue;
      if (world == nullptr || std::tie(group.size, world->name) > std::tie(world->size, group.name)) world = &group;
    }
    if (world != nullptr) {
      for (const View& view : views.at(world->name)) MakeWorld(*view.group, world->name);
      continue;
    }
    // No communicator spans them all, so they are numbered in the order of their pids.
    for (int rank = 0; ProcessView * process : job) {
      LocalGroup& group =
          LocalGroups::Of(scene, *process)
              .emplace_back(LocalGroup{.name = "processes", .rank = rank++, .size = static_cast<int>(job.size())});
      MakeWorld(group, std::to_string(job[0]->pid()));
    }
  }
}

void NumberAnonymousGroups(Scene& scene, const std::map<int, ProcessView*>& present) {
  std::map<std::string, std::vector<LocalGroup*>> views;
  int world_size = 0;
  for (const auto& [rank, process] : present) {
    for (LocalGroup& group : LocalGroups::Of(scene, *process)) {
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
