#include "analysis/deadlocks.h"

#include <algorithm>
#include <functional>
#include <map>
#include <set>

#include "base/paths.h"
#include "base/text.h"
#include "rules/user_code.h"

namespace torchbpf {
namespace {

// The threads of a GPU's libraries wake all the time, but never touch what the program's threads wait for.
bool OnlyServesTheGpu(const InspectionIndex& job, int index) {
  const Thread& thread = job.thread(index);
  if (!thread.library_thread || !thread.stack) return false;
  // A stream's callback can run anything.
  const auto innermost = std::ranges::find_if(*thread.stack, [](const Frame& frame) {
    return !IsLibcPath(frame.module) && !absl::StartsWith(Basename(frame.module), "libstdc++") &&
           !absl::StartsWith(frame.function, "std::");
  });
  return innermost != thread.stack->end() && HasRole{FrameRole::kServesGpu}(*innermost);
}

// Only a library thread that sleeps until it is given work cannot be the provider that a guess has missed.
bool MightAct(const InspectionIndex& job, int index) {
  if (OnlyServesTheGpu(job, index)) return false;
  return !job.thread(index).library_thread || job.Awaited(index) == nullptr || job.WakeupOf(index) != Wakeup::kNever ||
         job.AwaitsOutside(index);
}

// Drops the waits whose parties are a guess, in processes where a thread can still act. Returns whether there were any.
bool DropDoubtfulGuesses(const InspectionIndex& job, const std::vector<bool>& stuck, Edges& needs) {
  std::map<std::pair<int, bool>, bool> doubtful;
  const auto can_act = [&](int other) { return !stuck[other] && MightAct(job, other); };
  bool dropped = false;
  for (int index = 0; index < job.size(); ++index) {
    if (!stuck[index] || job.Awaited(index)->evidence != Evidence::kGuess) continue;
    const int pid = job.thread(index).pid;
    const bool searched = job.Awaited(index)->searched;
    const auto [slot, is_new] = doubtful.try_emplace({pid, searched});
    if (is_new) {
      slot->second = (!searched || job.CouldSurprise(pid)) && std::ranges::any_of(job.ThreadsOf(pid), can_act);
    }
    if (slot->second) needs[index].clear();
    dropped = dropped || slot->second;
  }
  return dropped;
}

bool OnlyRelays(const InspectionIndex& job, int index) {
  return job.thread(index).library_thread && !job.thread(index).task && !job.Expects(index, Expectation::kOwed);
}

// Those of the cycle that hold no lock, and wait in the operation that most ranks are in.
std::set<int> WithTheMajority(const InspectionIndex& job, const std::vector<int>& cycle) {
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
  for (const Rank& rank : job.inspection().ranks) ++sizes[rank.job];
  std::set<int> innocent;
  for (const int index : cycle) {
    const Boxed<GroupWait>& wait = job.Awaited(index)->in_group;
    if (wait && 2 * waiting[job.ResourceOf(index)] > sizes[job.inspection().groups[wait->group].job] &&
        !holders.contains(job.thread(index).tid)) {
      innocent.insert(index);
    }
  }
  return innocent;
}

// Nobody is held up by a library's idle threads. Other background threads may just be waiting for work too, if their
// providers are only inferred.
bool HoldsUpNobody(const InspectionIndex& job, const std::vector<int>& stuck) {
  const auto rests = [&](int index) { return job.thread(index).library_thread && job.IsIdle(index); };
  if (std::ranges::all_of(stuck, rests)) return true;
  const auto inferred = [&](int index) {
    return job.Awaited(index)->searched || job.Expects(index, Expectation::kReply);
  };
  const auto matters = [&](int index) { return job.IsMain(index) || job.Expects(index, Expectation::kOwed); };
  return std::ranges::any_of(stuck, inferred) && std::ranges::none_of(stuck, matters);
}

// A loop around a timeout may leave for a reason that cannot be seen.
bool HasAWayOut(const InspectionIndex& job, const std::vector<int>& cycle) {
  const auto owed = [&](int index) { return job.Expects(index, Expectation::kOwed); };
  const bool any_owed = std::ranges::any_of(cycle, owed);
  return std::ranges::any_of(cycle, [&](int index) {
    const auto& kind = job.Awaited(index)->kind;
    // A loop that asks after its children may also feed them, unless one of them is blocked.
    const bool only_waits =
        kind.IsOneOf({WaitKind::kJoin, WaitKind::kPoolWork}) || (kind == WaitKind::kChild && any_owed);
    return job.WakeupOf(index) == Wakeup::kPoll && !owed(index) && !only_waits;
  });
}

// The threads that a wait of the cycle names as its party, and not just as one of a process's.
std::set<int> NamedIn(const InspectionIndex& job, const std::vector<int>& cycle,
                      const std::function<bool(int)>& counts) {
  std::set<int> resources;
  std::set<int> named;
  for (const int index : cycle) {
    if (!counts(index) || !resources.insert(job.ResourceOf(index)).second) continue;
    for (const Party& party : job.PartiesOf(index)) named.insert(job.FindThread(party.tid));
  }
  return named;
}

// Workers that all wait for work need one another only because each has inherited the queue's other end. It is their
// parent that waits for them and sends nothing.
void AddParentOfIdleWorkers(const InspectionIndex& job, Cause& cause) {
  const auto parent_of = [&](int index) {
    const Process* process = job.FindProcess(job.thread(index).pid);
    return process != nullptr && job.IsIdle(index) ? process->parent_pid : 0;
  };
  const int parent = parent_of(cause.evidence[0]);
  if (parent == 0 || std::ranges::any_of(cause.evidence, [&](int index) { return parent_of(index) != parent; })) return;
  if (const int main = job.FindThread(parent); std::ranges::count(cause.waiters, main) > 0) {
    cause.evidence.push_back(main);
  }
}

void BlameCycle(const InspectionIndex& job, Cause& cause) {
  AddParentOfIdleWorkers(job, cause);
  const std::set<int> innocent = WithTheMajority(job, cause.evidence);
  const std::set<int> members(cause.evidence.begin(), cause.evidence.end());
  const std::set<int> named = NamedIn(job, cause.evidence, [](int /*index*/) { return true; });
  const std::set<int> owe_replies = NamedIn(job, cause.evidence, [&](int index) {
    return job.Expects(index, Expectation::kReply) && job.PartiesOf(index).size() == 1;
  });
  // It is on the cycle only because any thread of its process could write, and it just reads what the others send.
  const auto only_listens = [&](int index) {
    return !job.IsMain(index) && !named.contains(index) && members.contains(job.FindThread(job.thread(index).pid)) &&
           job.Awaited(index)->kind.IsOneOf({WaitKind::kPipeRead, WaitKind::kSocketRead});
  };
  // One that has gone back to waiting for work has dropped the request that it was given.
  const auto dropped_request = [&](int index) { return owe_replies.contains(index) && job.IsIdle(index); };
  cause.culprits = cause.evidence;
  std::erase_if(cause.culprits, [&](int index) {
    return (OnlyRelays(job, index) && !dropped_request(index)) || only_listens(index) || innocent.contains(index);
  });
  if (cause.culprits.empty()) cause.culprits = cause.evidence;
  for (int& culprit : cause.culprits) culprit = job.OnBehalfOf(culprit);
}

}  // namespace

std::vector<Cause> FindDeadlocks(const JobGraph& graph) {
  const InspectionIndex& job = graph.job();
  // Every party that could end a wait counts. The wait itself counts if it is certain, or past the threshold.
  const auto counts = [&](int from, const Edge& edge) {
    if (!graph.IsThread(from)) return edge.strength >= Strength::kPossible;
    return edge.strength >= (edge.age >= job.threshold() ? Strength::kLikely : Strength::kCertain);
  };
  WaitGraph settled{graph.kinds(), graph.Select(counts)};
  std::vector<bool> stuck = StuckNodes(settled);
  while (DropDoubtfulGuesses(job, stuck, settled.needs)) stuck = StuckNodes(settled);
  const Edges needed_by = Reversed(settled.needs);
  const auto threads_among = [&](std::vector<int> nodes) {
    std::erase_if(nodes, [&](int node) { return !graph.IsThread(node); });
    return nodes;
  };

  std::vector<Cause> causes;
  std::map<int, size_t> cause_of_resource;  // Several that are gone from one resource are one finding.
  for (const std::vector<int>& root : RootCauses(settled)) {
    Cause cause{.kind = FindingKind::kDeadlock,
                .evidence = threads_among(root),
                .waiters = threads_among(Reachable(needed_by, root, stuck))};
    if (HoldsUpNobody(job, cause.waiters) || HasAWayOut(job, cause.evidence)) continue;
    const Party* gone = graph.GoneAt(root[0]);
    if (gone == nullptr) {
      BlameCycle(job, causes.emplace_back(std::move(cause)));
      continue;
    }
    size_t target = causes.size();
    for (const int resource : needed_by[root[0]]) {
      if (!stuck[resource]) continue;
      target = cause_of_resource.try_emplace(resource, target).first->second;
      std::ranges::copy(needed_by[resource], std::back_inserter(cause.evidence));
    }
    if (target == causes.size()) causes.push_back({.kind = FindingKind::kAbandoned});
    causes[target].gone.push_back(*gone);
    std::ranges::copy(cause.evidence, std::back_inserter(causes[target].evidence));
    std::ranges::copy(cause.waiters, std::back_inserter(causes[target].waiters));
  }
  return causes;
}

}  // namespace torchbpf
