#include "runtimes/c10d/missing_ranks.h"

#include <algorithm>
#include <limits>

#include "base/gpu_libraries.h"
#include "runtimes/c10d/launch.h"
#include "runtimes/c10d/stores.h"
#include "runtimes/ipc/descriptors.h"
#include "runtimes/owners.h"
#include "target/other_processes.h"

namespace torchbpf {
namespace {

using Present = std::map<int, const ProcessView*>;

constexpr int kPromptSearches = 3;
constexpr Nanos kSearchInterval = 10 * kSecond;

// A rank's own children inherit its settings, and are no ranks. But the first rank may have started the others.
bool IsSibling(const ProcessView& process, const Present& present) {
  return std::ranges::any_of(present, [&](const auto& rank) {
    return rank.second->parent_pid() == process.parent_pid() && rank.second->uid() == process.uid();
  });
}

bool RunsMultiprocessing(const RankEvidence& evidence, const ProcessView& process) {
  const python::Interpreter* python = evidence.python.Of(process);
  const python::PyThread* main = python != nullptr ? python->MainThread() : nullptr;
  return main != nullptr && main->Find("/multiprocessing/spawn.py", {"spawn_main"}) != nullptr;
}

// Whether the parent that it shares with a rank has launched both. Init, a shell or a service starts many jobs.
bool HasSameLauncher(const RankEvidence& evidence, const ProcessView& process, const Present& present) {
  const ProcessView* parent = evidence.job.FindProcess(process.parent_pid());
  const auto alike = [&](const auto& rank) {
    const ProcessView& other = *rank.second;
    // Forks of one thread have its address.
    const bool twins = process.forked() && other.forked() && process.leader.tls_base == other.leader.tls_base;
    return other.parent_pid() == process.parent_pid() &&
           (twins || (RunsMultiprocessing(evidence, process) && RunsMultiprocessing(evidence, other)));
  };
  return (parent != nullptr && parent->uid() == process.uid()) || std::ranges::any_of(present, alike);
}

// Not one of multiprocessing's services, which are siblings of the ranks too.
bool RunsTheScript(const ProcessView& process) {
  const auto main = process.threads.find(process.pid());
  const auto own = [](const Frame& frame) { return frame.python && (frame.user || frame.function == "spawn_main"); };
  return MapsTorchOrNccl(MappingsOf(*process.target, process.live_tid())) ||
         (main != process.threads.end() && std::ranges::any_of(*main->second.stack, own));
}

bool IsParentOfRanks(const RankEvidence& evidence, const ProcessView& process) {
  return std::ranges::any_of(evidence.job.processes, [&](const auto& other) {
    return other.second.parent_pid() == process.pid() && evidence.memberships.Of(other.second).is_rank;
  });
}

// Only NCCL lets a rank leave unnoticed, and a GPU's driver keeps threads for as long as the process lives. The orphan
// of a dead rank carries that rank's settings too, but has no such thread.
bool HasUsedAGpu(const ProcessView& process) {
  const auto in_driver = [](const NativeFrame& frame) { return IsGpuDriver(frame.library()); };
  return std::ranges::any_of(
      process.threads, [&](const auto& thread) { return std::ranges::any_of(thread.second.native.frames, in_driver); });
}

struct Unjoined {
  Present found;
  bool in_doubt = false;  // Some process may be one of the rest.
};

// Processes that are on their way to becoming the `absent` ranks or, once the ranks have `connected`, that have left.
Unjoined FindUnjoined(const RankEvidence& evidence, const StoreId& store, const Present& present, std::set<int> absent,
                      bool connected) {
  const JobView& job = evidence.job;
  std::map<int, std::vector<const ProcessView*>> claims;
  std::vector<const ProcessView*> unnumbered;
  Unjoined unjoined;
  // mp.spawn numbers its children from 0 on every host.
  const Launch first = LaunchOf(evidence.python, *present.begin()->second);
  const int shift = first.by_spawn && first.rank ? present.begin()->first - *first.rank : 0;
  for (auto& [pid, process] : job.processes) {
    if (evidence.memberships.Of(process).is_rank || !process.readable() || !evidence.roles.Of(process).may_be_rank()) {
      continue;
    }
    if (process.uid() != present.begin()->second->uid() || (connected && !HasUsedAGpu(process))) continue;
    const Launch launch = LaunchOf(evidence.python, process);
    const bool other_store = !launch.store.empty() && launch.store != store && store.kind() != StoreKind::kFile;
    if (launch.store != store && (other_store || !IsSibling(process, present))) continue;
    const int rank = launch.rank ? *launch.rank + (launch.by_spawn ? shift : 0) : -1;
    if (IsLauncher(job, evidence.python, process)) continue;
    // Another job from the same shell looks the same, so it is not taken for the rank. But nor is that rank called
    // gone.
    if (launch.store != store && !HasSameLauncher(evidence, process, present)) {
      unjoined.in_doubt = unjoined.in_doubt || !launch.rank || absent.contains(rank);
      continue;
    }
    if (absent.contains(rank)) claims[rank].push_back(&process);
    // A sibling that has ranks of its own is another job, started from the same shell.
    if (!launch.rank && IsSibling(process, present) && RunsTheScript(process) && !IsParentOfRanks(evidence, process)) {
      unnumbered.push_back(&process);
    }
  }
  for (auto& [rank, processes] : claims) {
    const std::vector<const ProcessView*> all = processes;
    std::erase_if(processes, [&](const ProcessView* child) {
      return std::ranges::count(all, child->parent_pid(), &ProcessView::pid) > 0;
    });
    unjoined.in_doubt = unjoined.in_doubt || processes.size() != 1;
    if (processes.size() != 1) continue;
    unjoined.found[rank] = processes[0];
    absent.erase(rank);
  }
  // Launchers start their ranks in order.
  if (unnumbered.size() == absent.size()) {
    for (auto process = unnumbered.begin(); const int rank : absent) unjoined.found[rank] = *process++;
  } else if (!unnumbered.empty()) {
    unjoined.in_doubt = true;
  }
  return unjoined;
}

// How the process ended, if we saw that or it is still a zombie.
Ending EndOfProcess(const JobView& job, int pid) {
  if (const ProcessView* process = job.FindProcess(pid); process != nullptr && process->zombie()) {
    return EndingOfStatus(process->leader.exit_code);
  }
  for (auto exit = job.exits.rbegin(); exit != job.exits.rend(); ++exit) {
    if (std::cmp_equal(exit->pid, pid) && exit->last_thread != 0) return EndingOfStatus(exit->exit_code);
  }
  return {GoneReason::kNotRunning};
}

// Slurm has started only the first of the ranks, and that one has no child that could have been another.
std::optional<SlurmRequest> UnmetRequest(const RankEvidence& evidence, const Present& present, size_t size) {
  if (present.size() != 1 || !present.contains(0)) return std::nullopt;
  const ProcessView& first = *present.at(0);
  const std::optional<SlurmRequest> request = RequestWithoutSrun(evidence.python, first);
  const auto failed = [](const auto& child) { return child.second != 0; };
  return request && std::cmp_equal(request->tasks, size) &&
                 std::ranges::none_of(DeadChildren(evidence.job, first.pid()), failed)
             ? request
             : std::nullopt;
}

// `pid` is 0 if no process is known to have been it.
Rank GoneRank(const JobView& job, const StoreId& store, int rank, int pid, bool without_srun) {
  const bool unstarted = without_srun && pid == 0;
  const Ending ending = unstarted ? Ending{GoneReason::kNeverStarted} : EndOfProcess(job, pid);
  return {store, rank, Rank::State::kGone, pid, DescribeEnding(ending) + (unstarted ? " by Slurm" : ""), ending};
}

bool IsAnotherUsers(const JobView& job, int pid, const ProcessView& own) {
  if (const ProcessView* watched = job.FindProcess(pid)) return watched->uid() != own.uid();
  const std::optional<TaskStatus> status = StatusOf(job.target, pid);
  return status && status->uid != own.uid();
}

// Something that a launcher which we do not watch has started beside `rank`, and that runs the same program.
bool HasUnwatchedTwin(const JobView& job, const ProcessView& rank) {
  if (job.FindProcess(rank.parent_pid()) != nullptr) return false;
  const std::string program = job.target.ReadKernelLink(ProcPath(rank.live_tid(), "exe"));
  return std::ranges::any_of(job.target.ListPids(), [&](int pid) {
    return job.FindProcess(pid) == nullptr &&
           StatusOf(job.target, pid).value_or(TaskStatus{}).parent_pid == rank.parent_pid() &&
           job.target.ReadKernelLink(ProcPath(pid, "exe")) == program;
  });
}

}  // namespace

// Ranks that have joined are connected to one another, so the far ends of their connections show where the rest are.
void MissingRanks::Search(const RankEvidence& evidence, const StoreId& store, const Present& present, Links links) {
  const JobView& job = evidence.job;
  std::set<int> unwatched;
  size_t inside = 0;
  size_t outside = 0;
  bool reached = false;  // A store that is named by a loopback address still listens on all.
  bool hidden = false;   // Someone on this host whom we cannot see, as from inside a container, or another user.
  const Descriptors& descriptors = Descriptors::Of(job);
  for (const auto& [rank, process] : present) {
    for (const file_record* connection : descriptors.ConnectionsOf(process->pid())) {
      const std::vector<Party> ends = descriptors.OtherEnd(*connection, Direction::kWrite);
      ++(std::ranges::count(ends, Party::Kind::kProcess, &Party::kind) > 0 ? inside : outside);
      reached = reached || (ends[0].pid == 0 && connection->local_port == store.port());
      hidden =
          hidden || (ends[0].pid == 0 && std::ranges::equal(connection->local_address, connection->remote_address));
      for (const Party& end : ends) {
        if (end.pid != 0 && IsAnotherUsers(job, end.pid, *process)) {
          hidden = true;
          continue;
        }
        if (end.kind == Party::Kind::kOutside && end.pid != 0 && MapsTorchOrNccl(MappingsOf(job.target, end.pid))) {
          unwatched.insert(end.pid);
        }
      }
    }
  }
  const ProcessView& first = *present.begin()->second;
  if (job.FindProcess(first.parent_pid()) == nullptr) {
    std::ranges::copy(PeersByLaunch(job, evidence.python, first), std::inserter(unwatched, unwatched.end()));
  }
  for (const int pid : unwatched) job.target.Watch(pid);
  searches_ = unwatched.empty() ? searches_ + 1 : 0;
  searched_at_ = job.now;
  const Launch launch = LaunchOf(evidence.python, first);
  const bool spread = reached || (launch.first_here && launch.count_here < launch.world_size);
  const bool one_host = links.one_host || (store.kind() == StoreKind::kLoopback && !spread);
  here_ = {};
  if (!unwatched.empty() || hidden) return;
  if ((links.connected && inside > 0 && outside == 0 && !spread) || (one_host && !HasUnwatchedTwin(job, first))) {
    here_ = {0, std::numeric_limits<int>::max()};
  } else if (launch.first_here && !HasUnwatchedTwin(job, first)) {
    here_ = {*launch.first_here, *launch.first_here + launch.count_here};
  }
}

std::vector<Rank> MissingRanks::Take(const RankEvidence& evidence, const StoreId& store, const Present& present,
                                     const std::set<int>& wanted, Links links) {
  const JobView& job = evidence.job;
  std::set<int> absent;
  std::ranges::copy_if(wanted, std::inserter(absent, absent.end()), [&](int rank) { return !present.contains(rank); });
  Present live = present;
  const auto never_seen = [&](int rank) { return !last_seen_.contains(rank); };
  if (std::ranges::any_of(absent, never_seen) && LaunchOf(evidence.python, *present.begin()->second).lazy) {
    links.connected = false;
  }
  Unjoined unjoined =
      absent.empty() || links.standalone ? Unjoined() : FindUnjoined(evidence, store, present, absent, links.connected);
  live.merge(unjoined.found);
  for (const auto& [rank, identity] : last_seen_) {
    const ProcessView* process = job.FindProcess(identity.first);
    const bool same = process != nullptr && !process->zombie() && process->leader.process_start_ns == identity.second;
    if (same && !evidence.memberships.Of(*process).is_rank) live.emplace(rank, process);
  }
  std::vector<Rank> ranks;
  for (const auto& [rank, process] : live) {
    ranks.push_back({store, rank, Rank::State::kLive, process->pid()});
    last_seen_[rank] = {process->pid(), process->leader.process_start_ns};
    absent.erase(rank);
  }
  if (absent.empty()) {
    searches_ = 0;
    return ranks;
  }

  const std::optional<SlurmRequest> unmet =
      links.connected || last_seen_.size() > 1 ? std::nullopt : UnmetRequest(evidence, present, wanted.size());
  links.one_host = links.one_host || unmet.value_or(SlurmRequest()).one_node;
  if (searches_ < kPromptSearches || job.now - searched_at_ > kSearchInterval) Search(evidence, store, present, links);
  std::vector<int> zombies;
  unjoined.in_doubt = unjoined.in_doubt || (links.standalone && !links.connected);
  for (const auto& [pid, process] : job.processes) {
    // One that waits at another store, or under a number that is taken, may be meant to be the missing rank.
    const auto is_it = [&, &one = process](const auto& rank) { return rank.second == &one; };
    unjoined.in_doubt = unjoined.in_doubt || (!links.connected && evidence.memberships.Of(process).joins &&
                                              std::ranges::none_of(present, is_it) &&
                                              job.RootOf(pid) == job.RootOf(present.begin()->second->pid()));
    if (!IsSibling(process, present)) continue;
    if (process.zombie() && HasSameLauncher(evidence, process, present)) zombies.push_back(pid);
    unjoined.in_doubt = unjoined.in_doubt || (!process.zombie() && !process.readable());
  }
  for (const int rank : absent) {
    const bool belongs_here = rank >= here_.first && rank < here_.second;
    const bool could_be_here = belongs_here || (!links.connected && !links.standalone && here_.second == 0);
    const bool the_zombie = absent.size() == 1 && zombies.size() == 1 && could_be_here;
    const int pid = last_seen_.contains(rank) ? last_seen_[rank].first : the_zombie ? zombies[0] : 0;
    // That torchrun has put it here does not make it gone while torchrun still has a child with its number.
    const auto lingers = [&](const auto& other) {
      const std::optional<Claim>& claim = evidence.memberships.Of(other.second).claim;
      return claim && claim->rank == rank && IsSibling(other.second, present);
    };
    const bool whole_job_here = here_.second == std::numeric_limits<int>::max();
    if (pid != 0 ||
        (belongs_here && !unjoined.in_doubt && (whole_job_here || std::ranges::none_of(job.processes, lingers)))) {
      ranks.push_back(GoneRank(job, store, rank, pid, unmet.has_value()));
    }
  }
  return ranks;
}

}  // namespace torchbpf
