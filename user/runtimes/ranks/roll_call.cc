#include "runtimes/ranks/roll_call.h"

#include <algorithm>
#include <limits>

#include "runtimes/ipc/descriptors.h"
#include "runtimes/owners.h"
#include "runtimes/ranks/launch.h"
#include "runtimes/ranks/stores.h"

namespace torchbpf {
namespace {

using Present = std::map<int, ProcessView*>;

constexpr int kPromptSearches = 3;
constexpr Nanos kSearchInterval = 10 * kSecond;
constexpr size_t kMaxProcesses = 1 << 16;

// A rank's own children inherit its settings, and are no ranks. But the first rank may have started the others.
bool IsSibling(const ProcessView& process, const Present& present) {
  return std::ranges::any_of(present,
                             [&](const auto& rank) { return rank.second->parent_pid() == process.parent_pid(); });
}

// Not one of multiprocessing's services, which are siblings of the ranks too.
bool RunsTheScript(const ProcessView& process) {
  const auto main = process.threads.find(process.pid());
  const auto own = [](const Frame& frame) { return frame.python && (frame.user || frame.function == "spawn_main"); };
  return UsesTorchOrNccl(process.live_tid()) ||
         (main != process.threads.end() && std::ranges::any_of(*main->second.stack, own));
}

struct Latecomers {
  Present found;
  bool in_doubt = false;  // Some process may be one of the rest.
};

// Processes that are on their way to becoming the `absent` ranks.
Latecomers FindLatecomers(Scene& scene, const std::string& job, const Present& present, std::set<int> absent) {
  std::map<int, std::vector<ProcessView*>> claims;
  std::vector<ProcessView*> unnumbered;
  // mp.spawn numbers its children from 0 on every host.
  const Launch first = LaunchOf(*present.begin()->second);
  const int shift = first.by_spawn && first.rank ? present.begin()->first - *first.rank : 0;
  for (auto& [pid, process] : scene.processes) {
    if (process.is_rank || !process.readable() || !process.role.empty()) continue;
    const Launch launch = LaunchOf(process);
    const bool other_store = !launch.store.empty() && launch.store != job && !absl::StartsWith(job, "file:");
    if (launch.store != job && (other_store || !IsSibling(process, present))) continue;
    const int rank = launch.rank ? *launch.rank + (launch.by_spawn ? shift : 0) : -1;
    if (absent.contains(rank)) claims[rank].push_back(&process);
    if (!launch.rank && IsSibling(process, present) && RunsTheScript(process)) unnumbered.push_back(&process);
  }
  Latecomers latecomers;
  for (auto& [rank, processes] : claims) {
    const std::vector<ProcessView*> all = processes;
    std::erase_if(processes, [&](const ProcessView* child) {
      return std::ranges::count(all, child->parent_pid(), &ProcessView::pid) > 0;
    });
    latecomers.in_doubt = latecomers.in_doubt || processes.size() != 1;
    if (processes.size() != 1) continue;
    latecomers.found[rank] = processes[0];
    absent.erase(rank);
  }
  // Launchers start their ranks in order.
  if (unnumbered.size() == absent.size()) {
    for (auto process = unnumbered.begin(); const int rank : absent) latecomers.found[rank] = *process++;
  } else if (!unnumbered.empty()) {
    latecomers.in_doubt = true;
  }
  return latecomers;
}

// How the process ended, if we saw that or it is still a zombie.
std::optional<std::string> EndOfProcess(Scene& scene, int pid) {
  if (const ProcessView* process = scene.FindProcess(pid); process != nullptr && process->zombie()) {
    return DescribeExit(process->leader.exit_code);
  }
  for (auto exit = scene.exits.rbegin(); exit != scene.exits.rend(); ++exit) {
    if (std::cmp_equal(exit->pid, pid) && exit->last_thread != 0) return DescribeExit(exit->exit_code);
  }
  return std::nullopt;
}

// Something that a launcher which we do not watch has started beside `rank`, and that runs the same program.
bool HasUnwatchedTwin(Scene& scene, const ProcessView& rank) {
  if (scene.FindProcess(rank.parent_pid()) != nullptr) return false;
  const std::string program = ReadLink(ProcPath(rank.live_tid(), "exe"));
  return std::ranges::any_of(NumberedEntries("/proc", kMaxProcesses), [&](int pid) {
    return scene.FindProcess(pid) == nullptr &&
           ReadStatus(pid).value_or(TaskStatus{}).parent_pid == rank.parent_pid() &&
           ReadLink(ProcPath(pid, "exe")) == program;
  });
}

}  // namespace

// Ranks that have joined are connected to one another, so the far ends of their connections show where the rest are.
void RollCall::Search(Scene& scene, const std::string& job, const Present& present, Links links) {
  std::set<int> strangers;
  size_t inside = 0;
  size_t outside = 0;
  bool reached = false;  // A store that is named by a loopback address still listens on all.
  bool hidden = false;   // Someone on this host whom we cannot see, as from inside a container.
  const Descriptors& descriptors = Descriptors::Of(scene);
  for (const auto& [rank, process] : present) {
    for (const file_record* connection : descriptors.ConnectionsOf(process->pid())) {
      const std::vector<Party> ends = descriptors.OtherEnd(*connection, Direction::kWrite);
      ++(std::ranges::count(ends, Party::Kind::kProcess, &Party::kind) > 0 ? inside : outside);
      reached = reached || (ends[0].pid == 0 && connection->local_port == PortOfStore(job));
      hidden =
          hidden || (ends[0].pid == 0 && std::ranges::equal(connection->local_address, connection->remote_address));
      for (const Party& end : ends) {
        if (end.kind == Party::Kind::kOutside && end.pid != 0 && UsesTorchOrNccl(end.pid)) {
          strangers.insert(end.pid);
        }
      }
    }
  }
  ProcessView& first = *present.begin()->second;
  if (scene.FindProcess(first.parent_pid()) == nullptr) {
    std::ranges::copy(PeersByLaunch(scene, first), std::inserter(strangers, strangers.end()));
  }
  for (const int pid : strangers) scene.also_watch(pid);
  searches_ = strangers.empty() ? searches_ + 1 : 0;
  searched_at_ = scene.now;
  const Launch launch = LaunchOf(first);
  const bool spread = reached || (launch.first_here && launch.count_here < launch.world_size);
  const bool one_host = links.one_host || (IsLoopbackStore(job) && !spread);
  here_ = {};
  if (!strangers.empty() || hidden) return;
  if ((links.connected && inside > 0 && outside == 0 && !spread) || (one_host && !HasUnwatchedTwin(scene, first))) {
    here_ = {0, std::numeric_limits<int>::max()};
  } else if (launch.first_here && !HasUnwatchedTwin(scene, first)) {
    here_ = {*launch.first_here, *launch.first_here + launch.count_here};
  }
}

std::vector<Rank> RollCall::Take(Scene& scene, const std::string& job, const Present& present,
                                 const std::set<int>& wanted, Links links) {
  std::set<int> absent;
  std::ranges::copy_if(wanted, std::inserter(absent, absent.end()), [&](int rank) { return !present.contains(rank); });
  Present live = present;
  // Once the ranks are connected no one is late, and what still carries a dead rank's settings is only its orphan.
  Latecomers latecomers =
      absent.empty() || links.connected ? Latecomers() : FindLatecomers(scene, job, present, absent);
  live.merge(latecomers.found);
  for (const auto& [rank, identity] : last_seen_) {
    ProcessView* process = scene.FindProcess(identity.first);
    const bool same = process != nullptr && !process->zombie() && process->leader.process_start_ns == identity.second;
    if (same && !process->is_rank) live.emplace(rank, process);
  }
  std::vector<Rank> ranks;
  for (const auto& [rank, process] : live) {
    ranks.push_back({job, rank, Rank::State::kLive, process->pid()});
    last_seen_[rank] = {process->pid(), process->leader.process_start_ns};
    absent.erase(rank);
  }
  if (absent.empty()) {
    searches_ = 0;
    return ranks;
  }

  if (searches_ < kPromptSearches || scene.now - searched_at_ > kSearchInterval) Search(scene, job, present, links);
  std::vector<int> zombies;
  for (const auto& [pid, process] : scene.processes) {
    if (!IsSibling(process, present)) continue;
    if (process.zombie()) zombies.push_back(pid);
    latecomers.in_doubt = latecomers.in_doubt || (!process.zombie() && !process.readable());
  }
  for (const int rank : absent) {
    const bool belongs_here = rank >= here_.first && rank < here_.second;
    const bool could_be_here = belongs_here || (!links.connected && here_.second == 0);
    const bool the_zombie = absent.size() == 1 && zombies.size() == 1 && could_be_here;
    const int pid = last_seen_.contains(rank) ? last_seen_[rank].first : the_zombie ? zombies[0] : 0;
    // That torchrun has put it here does not make it gone while torchrun still has a child with its number.
    const auto lingers = [&](const auto& other) {
      return other.second.claim && other.second.claim->rank == rank && IsSibling(other.second, present);
    };
    const bool whole_job_here = here_.second == std::numeric_limits<int>::max();
    if (pid != 0 ||
        (belongs_here && !latecomers.in_doubt && (whole_job_here || std::ranges::none_of(scene.processes, lingers)))) {
      ranks.push_back({job, rank, Rank::State::kGone, pid, EndOfProcess(scene, pid).value_or("is not running")});
    }
  }
  return ranks;
}

}  // namespace torchbpf
