#include "analysis/deadlocks.h"

#include <algorithm>
#include <map>
#include <set>

#include "analysis/wait_graph.h"
#include "base/gpu_libraries.h"
#include "base/paths.h"
#include "base/text.h"
#include "rules/user_code.h"

namespace torchbpf {
namespace {

// Those of CUDA and NCCL wake all the time, but never touch what the program's threads wait for.
bool OnlyServesTheGpu(const LookIndex& job, int index) {
  const Thread& thread = job.thread(index);
  if (!thread.library_thread || !thread.stack) return false;
  const auto in_library = [](const Frame& frame) {
    return IsGpuDriver(Basename(frame.module)) || IsNccl(Basename(frame.module)) ||
           absl::StrContains(frame.function, "ProcessGroupNCCL::");
  };
  // A stream's callback can run anything.
  const auto innermost = std::ranges::find_if(*thread.stack, [](const Frame& frame) {
    return !IsLibcPath(frame.module) && !absl::StartsWith(Basename(frame.module), "libstdc++") &&
           !absl::StartsWith(frame.function, "std::");
  });
  return innermost != thread.stack->end() && in_library(*innermost);
}

// The first nodes are the job's threads, and the next ones its resources.
class JobGraph {
 public:
  explicit JobGraph(const LookIndex& job) : job_(job) {
    for (int index = 0; index < job.size(); ++index) graph_.Add(WaitGraph::Kind::kAll);
    for (const Resource& resource : job.look().resources) {
      graph_.Add(resource.needs_all ? WaitGraph::Kind::kAll : WaitGraph::Kind::kAny);
    }
    free_ = graph_.Add(WaitGraph::Kind::kAll);
    for (int index = 0; index < job.size(); ++index) {
      if (!Settled(index)) continue;
      const int resource = job.size() + job.ResourceOf(index);
      graph_.needs[index] = {resource};
      if (!graph_.needs[resource].empty()) continue;
      for (const Party& party : job.PartiesOf(index)) {
        const int node = NodeOf(party);
        graph_.needs[resource].push_back(node);
      }
    }
    while (DropDoubtfulGuesses()) {
    }
  }

  const WaitGraph& graph() const { return graph_; }
  const std::vector<bool>& stuck() const { return stuck_; }
  const Party* GoneAt(int node) const { return gone_.contains(node) ? &gone_.at(node) : nullptr; }

 private:
  // Whether a wait is certain enough to be part of a verdict. Past the threshold any confirmed one is.
  bool Settled(int index) const {
    if (!job_.Confirmed(index)) return false;
    if (job_.Waited(index) >= job_.threshold()) return true;
    const Resource& resource = *job_.Awaited(index);
    // A library thread that we take for idle might yet act for its process.
    const auto has_bystanders = [&](const Party& party) {
      return party.kind == Party::Kind::kProcess &&
             job_.WorkingThreadsOf(party.pid).size() < job_.ThreadsOf(party.pid).size();
    };
    return resource.evidence <= Evidence::kStrong && !job_.thread(index).wait->timed &&
           (resource.in_group || std::ranges::none_of(resource.parties, has_bystanders));
  }

  int NodeOf(const Party& party) {
    if (party.kind == Party::Kind::kOutside) return free_;
    if (party.kind == Party::Kind::kThread) return job_.FindThread(party.tid) >= 0 ? job_.FindThread(party.tid) : free_;
    const auto [slot, is_new] = parties_.try_emplace({party.kind, party.pid, party.tid, party.rank});
    if (is_new && party.kind == Party::Kind::kProcess) {
      slot->second = graph_.Add(WaitGraph::Kind::kAny, job_.WorkingThreadsOf(party.pid));
    }
    if (is_new && party.kind == Party::Kind::kGone) gone_[slot->second = graph_.Add(WaitGraph::Kind::kGone)] = party;
    return slot->second;
  }

  // Only a library thread that sleeps until it is given work cannot be the one that we failed to guess.
  bool MightAct(int index) const {
    const Thread& thread = job_.thread(index);
    if (stuck_[index] || OnlyServesTheGpu(job_, index)) return false;
    if (!thread.library_thread || !thread.wait || thread.wait->timed) return true;
    return std::ranges::count(job_.PartiesOf(index), Party::Kind::kOutside, &Party::kind) > 0;
  }

  bool IsLively(int pid, bool searched) const {
    if (searched && !job_.CouldSurprise(pid)) return false;
    return std::ranges::any_of(job_.ThreadsOf(pid), [&](int other) { return MightAct(other); });
  }

  bool DropDoubtfulGuesses() {
    stuck_ = StuckNodes(graph_);
    std::map<std::pair<int, bool>, bool> lively;
    bool dropped = false;
    for (int index = 0; index < job_.size(); ++index) {
      if (!stuck_[index] || job_.Awaited(index)->evidence != Evidence::kGuess) continue;
      const auto [slot, is_new] = lively.try_emplace({job_.thread(index).pid, job_.Awaited(index)->searched});
      if (is_new) slot->second = IsLively(slot->first.first, slot->first.second);
      if (slot->second) graph_.needs[index].clear();
      dropped = dropped || slot->second;
    }
    return dropped;
  }

  const LookIndex& job_;
  WaitGraph graph_;
  int free_ = 0;
  std::map<std::tuple<Party::Kind, int, int, std::optional<int>>, int> parties_;
  std::map<int, Party> gone_;
  std::vector<bool> stuck_;
};

bool OnlyRelays(const Thread& thread) { return thread.library_thread && !thread.task && !thread.wait->must_end; }

// Those of the cycle that hold no lock, and wait in the operation that most ranks are in.
std::set<int> WithTheMajority(const LookIndex& job, const std::vector<int>& cycle) {
  std::set<int> holders;
  std::map<int, size_t> waiting;
  for (const int index : cycle) {
    if (job.Awaited(index)->in_group) waiting[job.ResourceOf(index)] = 0;
    if (!IsLock(job.Awaited(index)->kind)) continue;
    for (const Party& party : job.PartiesOf(index)) holders.insert(party.tid != 0 ? party.tid : party.pid);
  }
  if (waiting.empty()) return {};
  for (int index = 0; index < job.size(); ++index) {
    if (job.Awaited(index) != nullptr && waiting.contains(job.ResourceOf(index))) ++waiting[job.ResourceOf(index)];
  }
  std::map<StoreId, size_t> sizes;
  for (const Rank& rank : job.look().ranks) ++sizes[rank.job];
  std::set<int> innocent;
  for (const int index : cycle) {
    const std::optional<GroupWait>& wait = job.Awaited(index)->in_group;
    if (wait && 2 * waiting[job.ResourceOf(index)] > sizes[job.look().groups[wait->group].job] &&
        !holders.contains(job.thread(index).tid)) {
      innocent.insert(index);
    }
  }
  return innocent;
}

// Background threads whose providers are only inferred may just be waiting for work, unless someone depends on them.
bool IsStandingWait(const LookIndex& job, const std::vector<int>& stuck) {
  const auto inferred = [&](int index) { return job.Awaited(index)->searched || job.thread(index).wait->request; };
  const auto matters = [&](int index) { return job.IsMain(index) || job.thread(index).wait->must_end; };
  return std::ranges::any_of(stuck, inferred) && std::ranges::none_of(stuck, matters);
}

// A loop around a timeout may leave for a reason that we do not see.
bool HasAWayOut(const LookIndex& job, const std::vector<int>& cycle) {
  const auto must_end = [&](int index) { return job.thread(index).wait->must_end; };
  return std::ranges::any_of(cycle, [&](int index) {
    const auto& kind = job.Awaited(index)->kind;
    // A loop that asks after its children may also feed them, unless one of them is blocked.
    const bool only_waits = kind.IsOneOf({WaitKind::kJoin, WaitKind::kPoolWork}) ||
                            (kind == WaitKind::kChild && std::ranges::any_of(cycle, must_end));
    return job.thread(index).wait->polls && !must_end(index) && !only_waits;
  });
}

// Ranks come to a halt one after another. Those whose waits are not certain yet need the rank that is gone all the
// same.
void AddLaterRanks(const LookIndex& job, Cause& cause) {
  std::set<int> collectives;
  for (const int index : cause.evidence) {
    if (job.Awaited(index)->in_group) collectives.insert(job.ResourceOf(index));
  }
  for (int index = 0; !collectives.empty() && index < job.size(); ++index) {
    if (job.Awaited(index) != nullptr && collectives.contains(job.ResourceOf(index))) cause.waiters.push_back(index);
  }
}

}  // namespace

std::vector<Cause> FindDeadlocks(const LookIndex& job) {
  const JobGraph graph(job);
  const Edges needed_by = Reversed(graph.graph().needs);
  const auto threads_among = [&](std::vector<int> nodes) {
    std::erase_if(nodes, [&](int node) { return node >= job.size(); });
    return nodes;
  };

  std::vector<Cause> causes;
  std::map<int, size_t> cause_of_resource;  // Several that are gone from one resource are one finding.
  for (const std::vector<int>& root : RootCauses(graph.graph())) {
    Cause cause{.waiters = threads_among(Reachable(needed_by, root, graph.stuck()))};
    const Party* gone = graph.GoneAt(root[0]);
    if (IsStandingWait(job, cause.waiters) || HasAWayOut(job, threads_among(root))) continue;
    if (gone == nullptr) {
      cause.kind = FindingKind::kDeadlock;
      cause.culprits = cause.evidence = threads_among(root);
      const std::set<int> innocent = WithTheMajority(job, cause.evidence);
      std::erase_if(cause.culprits,
                    [&](int index) { return OnlyRelays(job.thread(index)) || innocent.contains(index); });
      if (cause.culprits.empty()) cause.culprits = cause.evidence;
      for (int& culprit : cause.culprits) culprit = job.OnBehalfOf(culprit);
      causes.push_back(std::move(cause));
      continue;
    }
    // A library's idle thread that has outlived those who gave it work holds no one up.
    const auto matters = [&](int index) { return !job.thread(index).library_thread || !job.thread(index).wait->idle; };
    if (std::ranges::none_of(cause.waiters, matters)) continue;
    size_t target = causes.size();
    for (const int resource : needed_by[root[0]]) {
      if (!graph.stuck()[resource]) continue;
      target = cause_of_resource.try_emplace(resource, target).first->second;
      std::ranges::copy(needed_by[resource], std::back_inserter(cause.evidence));
    }
    if (target == causes.size()) causes.push_back({.kind = FindingKind::kAbandoned});
    causes[target].gone.push_back(*gone);
    std::ranges::copy(cause.evidence, std::back_inserter(causes[target].evidence));
    std::ranges::copy(cause.waiters, std::back_inserter(causes[target].waiters));
  }
  for (Cause& cause : causes) {
    if (cause.kind == FindingKind::kAbandoned) AddLaterRanks(job, cause);
  }
  return causes;
}

}  // namespace torchbpf
