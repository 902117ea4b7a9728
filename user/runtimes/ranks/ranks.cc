#include "runtimes/ranks/ranks.h"

#include <sys/syscall.h>

#include <algorithm>
#include <numeric>

#include "base/store_names.h"
#include "base/text.h"
#include "runtimes/ranks/anonymous.h"
#include "runtimes/ranks/joining.h"
#include "runtimes/ranks/launch.h"
#include "runtimes/ranks/roll_call.h"

namespace torchbpf {
namespace {

using python::Interpreter;

struct KnownRanks {
  std::map<std::string, std::vector<int>> by_group;
};

struct RankProcess {
  ProcessView* process;
  int rank;
};

// Fills in who the members of a group are. False if that cannot be known.
bool CompleteGroup(ProcessView& process, LocalGroup& group) {
  if (group.anonymous && group.ranks.empty()) return false;
  if (group.from_launcher) {
    const Launch launch = LaunchOf(process);
    if (!launch.rank) return false;
    group.rank = *launch.rank;
    group.size = std::max(launch.world_size.value_or(0), group.rank + 1);
    group.store = launch.store;
  }
  if (group.ranks.empty() && (group.name == "0" || (group.joining && !group.on_device) || group.from_launcher)) {
    group.ranks.resize(group.size);
    std::iota(group.ranks.begin(), group.ranks.end(), 0);
  }
  if (Interpreter* python = Interpreter::Of(process); group.ranks.empty() && python != nullptr) {
    std::vector<int>& known =
        process.State<KnownRanks>().by_group[absl::StrCat(group.store, " ", group.name, " ", group.rank)];
    if (std::ssize(known) != group.size) known = RanksOfGroup(*python, group.name);
    group.ranks = known;
  }
  if (std::ssize(group.ranks) != group.size) return false;
  group.member.rank = group.ranks[group.rank];
  return true;
}

// One name can stand for a group on the CPU, for one on the GPU, and for the making of the latter's communicator.
int LayerOf(const LocalGroup& group, const std::list<LocalGroup>& all) {
  if (group.on_device && group.joining) return 2;
  const auto on_cpu = [&](const LocalGroup& other) {
    return other.name == group.name && !other.on_device && !other.joining;
  };
  return group.on_device && std::ranges::any_of(all, on_cpu) ? 1 : 0;
}

// Two jobs can name their stores alike, in containers for one. Then the launcher tells them apart.
std::map<std::string, std::map<int, ProcessView*>> SortIntoJobs(
    const std::map<std::string, std::vector<RankProcess>>& by_store) {
  std::map<std::string, std::map<int, ProcessView*>> jobs;
  for (const auto& [store, members] : by_store) {
    std::set<int> ranks;
    const bool distinct =
        std::ranges::all_of(members, [&](const RankProcess& member) { return ranks.insert(member.rank).second; });
    for (const auto& [process, rank] : members) {
      jobs[distinct && !store.empty() ? store : absl::StrCat(store, kUnderLauncher, process->parent_pid())].emplace(
          rank, process);
    }
  }
  return jobs;
}

// The ranks that such a process is to join may all be on other hosts. What a rank starts only inherits its settings.
void NoteClaims(Scene& scene) {
  std::set<int> ranks;
  for (const Rank& rank : scene.ranks) ranks.insert(rank.pid);
  for (auto& [pid, process] : scene.processes) {
    const ProcessView* parent = scene.FindProcess(process.parent_pid());
    const auto main = process.threads.find(pid);
    if (ranks.contains(pid) || main == process.threads.end() || !process.role.empty() ||
        process.python_version.empty() || (parent != nullptr && (ranks.contains(parent->pid()) || parent->claim))) {
      process.claim.reset();
    } else if (main->second.ran) {
      const Launch launch = LaunchOf(process);
      process.claim =
          launch.rank && launch.world_size != 1 ? std::optional(Claim{*launch.rank, launch.store}) : std::nullopt;
    }
  }
}

class Ranks : public Runtime {
 public:
  void Prepare(Scene& scene, ProcessView& process) override {
    Interpreter* python = Interpreter::Of(process);
    if (python == nullptr) return;
    for (const auto& [tid, thread] : python->threads()) {
      if (std::optional<LocalGroup> group = GroupBeingJoined(*python, thread)) {
        LocalGroups::Of(scene, process).push_back(*std::move(group));
      }
    }
  }

  void Connect(Scene& scene) override {
    ChooseWorlds(scene);
    std::map<std::string, std::vector<RankProcess>> by_store;
    for (auto& entry : scene.processes) {
      ProcessView& process = entry.second;
      const LocalGroup* largest = nullptr;
      for (LocalGroup& group : LocalGroups::Of(scene, process)) {
        if (!CompleteGroup(process, group)) {
          group.ranks.clear();
        } else if (largest == nullptr || group.size > largest->size) {
          largest = &group;
        }
      }
      process.is_rank = largest != nullptr;
      if (!process.is_rank) continue;
      by_store[largest->store].push_back({&process, largest->member.rank});
      if (!process.slurm_job) process.slurm_job = SlurmJobOf(process.live_tid());
    }
    std::map<std::string, RollCall> roll_calls;
    for (const auto& [job, present] : SortIntoJobs(by_store)) {
      roll_calls.insert(roll_calls_.extract(job));
      AddJob(scene, job, present, roll_calls[job]);
    }
    roll_calls_ = std::move(roll_calls);
    NoteClaims(scene);
  }

  std::optional<SeenWait> WaitOf(Scene& scene, ThreadView& thread) override {
    if (!thread.blocked() && thread.state() != ThreadState::kRunning) return std::nullopt;
    for (const LocalGroup& group : LocalGroups::Of(scene, *thread.process)) {
      if (!group.joining || group.member.issuer_tid != thread.tid()) continue;
      std::optional<SeenWait> wait = WaitInGroup(thread, group, group.member.pending[0]);
      if (wait) wait->until_changed = 0;  // It polls the store, or tries again to connect.
      return wait;
    }
    return StoreWait(thread);
  }

 private:
  static void AddJob(Scene& scene, const std::string& job, const std::map<int, ProcessView*>& present,
                     RollCall& roll_call) {
    // A launcher need not say how large the world is. It is at least as large as its highest rank.
    for (const auto& [rank, process] : present) {
      for (LocalGroup& local : LocalGroups::Of(scene, *process)) {
        while (local.from_launcher && std::ssize(local.ranks) <= present.rbegin()->first) {
          local.ranks.push_back(static_cast<int>(local.ranks.size()));
        }
      }
    }
    NumberAnonymousGroups(scene, present);
    // Ranks that disagree on a group's members are in different groups, and so wait for each other.
    std::map<std::tuple<std::string, std::vector<int>, int>, int> indices;
    std::set<int> wanted;
    bool connected = false;
    size_t most_on_this_host = 0;
    for (const auto& [rank, process] : present) {
      std::list<LocalGroup>& locals = LocalGroups::Of(scene, *process);
      for (LocalGroup& local : locals) {
        if (std::ssize(local.ranks) <= local.rank || local.size == 0) continue;
        const auto [slot, is_new] =
            indices.try_emplace({local.name, local.ranks, LayerOf(local, locals)}, scene.groups.size());
        if (is_new) {
          scene.groups.push_back({.job = job,
                                  .name = local.name,
                                  .backend = local.backend,
                                  .ranks = local.ranks,
                                  .layer = LayerOf(local, locals),
                                  .guessed = local.guessed});
          wanted.insert(local.ranks.begin(), local.ranks.end());
        }
        local.index = slot->second;
        Group& group = scene.groups[local.index];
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
                                 std::move(member.recent), std::move(member.launches), member.completion_unknown});
      }
    }
    std::ranges::move(roll_call.Take(scene, job, present, wanted, {connected, most_on_this_host == wanted.size()}),
                      std::back_inserter(scene.ranks));
  }

  // The program's own use of a store. Nothing says who is to set the key.
  static std::optional<SeenWait> StoreWait(const ThreadView& thread) {
    const auto waits = [](const NativeFrame& frame) {
      return IsOneOf(frame.function(), {"c10d::TCPStore::doWait", "c10d::TCPStore::wait", "c10d::TCPStore::get",
                                        "c10d::FileStore::wait", "c10d::FileStore::get"});
    };
    if (!thread.blocked() || thread.helper || std::ranges::none_of(thread.native.frames, waits)) return std::nullopt;
    SeenWait wait{.resource = {.key = absl::StrCat("store:", thread.tid()),
                               .kind = "store",
                               .what = "a key to be set in the store",
                               .advice = "Find the rank that should set this key: the store does not say which."},
                  .must_end = true,
                  .timed = true};
    // A FileStore sleeps only while the key is missing.
    if (thread.record.syscall == SYS_clock_nanosleep) wait.until_changed = 0;
    return wait;
  }

  std::map<std::string, RollCall> roll_calls_;
};

}  // namespace

std::unique_ptr<Runtime> MakeRanks() { return std::make_unique<Ranks>(); }

}  // namespace torchbpf
