#include "analysis/job_graph.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "absl/container/flat_hash_set.h"
#include "base/id_set.h"

namespace torchbpf {
namespace {

// Leaves them all if none would be left.
void DropUnlessAll(std::vector<int>& nodes, const std::function<bool(int node)>& test) {
  if (!std::ranges::all_of(nodes, test)) std::erase_if(nodes, test);
}

// The thread that stands for a process: its only one at work, or else its main thread. One that only takes in new work
// has handed it to another.
int RepresentativeOf(const InspectionIndex& job, int pid, std::vector<int> working) {
  const int main = job.FindThread(pid);
  const auto takes_work = [&](int index) {
    using enum WaitKind;
    return job.IsIdle(index) && job.Awaited(index)->kind.IsOneOf({kAccept, kPoll, kPipeRead, kSocketRead, kQueueGet});
  };
  if (main >= 0 && takes_work(main)) std::erase_if(working, takes_work);
  return working.size() == 1 ? working[0] : main;
}

// A script's top level can reach every object, so a search of the code finds its thread for every wait.
bool ReachesEverything(const InspectionIndex& job, int index) {
  const Stack& stack = job.thread(index).stack;
  const auto at_top_level = [](const Frame& frame) { return frame.user && frame.function == "<module>"; };
  return stack && std::ranges::any_of(*stack, at_top_level) && !job.AwaitsAnswer(index);
}

bool TakesInput(const InspectionIndex& job, int index) {
  if (!job.Expects(index, Expectation::kWork)) return false;
  const Thread& thread = job.thread(index);
  const Resource& resource = *job.Awaited(index);
  // A rank's native threads listen for the other ranks, and no work comes that way.
  const bool native = thread.library_thread && (!thread.stack || std::ranges::none_of(*thread.stack, &Frame::python));
  if (resource.listens || resource.kind == WaitKind::kAccept) return !native || !job.RankOf(thread.pid);
  using enum WaitKind;
  return !thread.library_thread && resource.kind.IsOneOf({kPrompt, kDeviceRead, kPipeRead, kSocketRead}) &&
         job.AwaitsOutside(index);
}

Strength StrengthOfWait(const InspectionIndex& job, int index, bool has_bystanders) {
  if (!job.Confirmed(index)) return job.SeenTwice(index) ? Strength::kPossible : Strength::kLoose;
  const bool certain = job.Awaited(index)->evidence <= Evidence::kStrong && job.WakeupOf(index) == Wakeup::kNever;
  return certain && !has_bystanders ? Strength::kCertain : Strength::kLikely;
}

}  // namespace

JobGraph::JobGraph(const InspectionIndex& job)
    : job_(job),
      first_process_(job.size() + static_cast<int>(job.inspection().resources.size())),
      outside_(first_process_ + static_cast<int>(job.inspection().processes.size())),
      edges_(outside_ + 1),
      kinds_(outside_ + 1, WaitGraph::Kind::kAny),
      waiters_in_group_(job.inspection().groups.size()) {
  for (const Process& process : job.inspection().processes) AddProcess(process);
  std::vector<std::vector<int>> waiters(job.inspection().resources.size());
  for (int index = 0; index < job.size(); ++index) {
    if (job.Awaited(index) != nullptr) waiters[job.ResourceOf(index)].push_back(index);
    if (job.WaitsInGroup(index)) waiters_in_group_[job.Awaited(index)->in_group->group].push_back(index);
  }
  for (int resource = 0; resource < std::ssize(waiters); ++resource) {
    if (!waiters[resource].empty()) AddResource(resource, waiters[resource]);
  }

  // A heartbeat or a monitor does not work for its process.
  needs_ = Select(
      [&](int from, const Edge& edge) { return !IsProcess(from) || !IsThread(edge.to) || !job.IsTimer(edge.to); });
  needed_by_ = Reversed(needs_);
  to_input_ = ReachableSet(needed_by_, InputNodes());
  held_by_ = Select([&](int from, const Edge& edge) {
    return edge.strength >= (IsThread(from) ? Strength::kPossible : Strength::kLikely);
  });
  holds_up_ = Reversed(held_by_);
  // To go on to one of several weak candidates would be to pick one who may be innocent.
  const auto goes_on = [&](int node) {
    const Resource* resource = IsResource(node) ? &job.inspection().resources[node - job.size()] : nullptr;
    if (resource == nullptr) return true;
    return held_by_[node].size() > 1 ? resource->needs_all || resource->evidence != Evidence::kWeak
                                     : !held_by_[node].empty();
  };
  chains_ = Select([&](int from, const Edge& edge) {
    return edge.strength >= Strength::kLikely && job.IsLasting(edge.age) && goes_on(from) && goes_on(edge.to);
  });
}

int JobGraph::NodeOfProcess(int pid) const {
  const Process* process = job_.FindProcess(pid);
  return process != nullptr ? first_process_ + static_cast<int>(process - job_.inspection().processes.data())
                            : outside_;
}

int JobGraph::NodeOf(const Party& party) {
  if (party.kind == Party::Kind::kProcess) return NodeOfProcess(party.pid);
  if (party.kind != Party::Kind::kGone) {
    const int index = party.kind == Party::Kind::kThread ? job_.FindThread(party.tid) : -1;
    return index >= 0 ? index : outside_;
  }
  const auto [slot, is_new] = node_of_gone_.try_emplace({party.pid, party.tid, party.rank}, size());
  if (is_new) {
    gone_[size()] = party;
    edges_.emplace_back();
    kinds_.push_back(WaitGraph::Kind::kGone);
  }
  return slot->second;
}

// The thread that a party's node is or stands for, or -1.
int JobGraph::ThreadAt(int node) const {
  return IsThread(node) ? node : IsProcess(node) ? representatives_[node - first_process_] : -1;
}

void JobGraph::AddProcess(const Process& process) {
  auto& edges = edges_[first_process_ + representatives_.size()];
  const std::vector<int> working = job_.WorkingThreadsOf(process.pid);
  const int representative = representatives_.emplace_back(RepresentativeOf(job_, process.pid, working));
  if (representative >= 0) edges.push_back({representative, Strength::kLikely});
  for (const int index : working) {
    if (index != representative) edges.push_back({index, Strength::kPossible});
  }
  for (const int index : job_.ThreadsOf(process.pid)) {
    if (job_.thread(index).library_thread && !job_.ResultOf(index).empty()) edges.push_back({index, Strength::kLoose});
  }
  for (const int child : job_.ChildrenOf(process.pid)) edges.push_back({NodeOfProcess(child), Strength::kLoose});
}

void JobGraph::AddResource(int index, const std::vector<int>& waiters) {
  const Resource& resource = job_.inspection().resources[index];
  const int node = job_.size() + index;
  if (resource.needs_all) kinds_[node] = WaitGraph::Kind::kAll;
  std::vector<int> parties;
  bool has_bystanders = false;  // Library threads that seem idle, but might yet act for their process.
  for (const Party& party : resource.parties) {
    parties.push_back(NodeOf(party));
    has_bystanders = has_bystanders || (party.kind == Party::Kind::kProcess &&
                                        job_.WorkingThreadsOf(party.pid).size() < job_.ThreadsOf(party.pid).size());
  }
  const std::vector<int> listed = LikelyAmong(parties, resource, waiters);
  const absl::flat_hash_set<int> likely(listed.begin(), listed.end());
  for (const int party : parties) {
    edges_[node].push_back({party, likely.contains(party) ? Strength::kLikely : Strength::kPossible});
  }
  for (const int waiter : waiters) {
    edges_[waiter].push_back({node, StrengthOfWait(job_, waiter, has_bystanders), job_.Waited(waiter)});
    // A main thread that rests has left the work to the others.
    if (job_.IsMain(waiter) && !job_.AwaitsAnswer(waiter)) {
      edges_[waiter].push_back({NodeOfProcess(job_.thread(waiter).pid), Strength::kLoose});
    }
  }
}

// Of the nodes of a resource's parties, those that are expected to end the wait.
std::vector<int> JobGraph::LikelyAmong(std::vector<int> nodes, const Resource& resource,
                                       const std::vector<int>& waiters) const {
  const bool guessed = resource.evidence == Evidence::kGuess;
  if (guessed && !resource.searched) return {};
  if (!resource.needs_all && std::ranges::count(resource.parties, Party::Kind::kOutside, &Party::kind) > 0) return {};
  // A process does not wait for its own end of a pipe, which it has only inherited.
  absl::flat_hash_set<int> own_ends;
  for (size_t i = 0; nodes.size() > 1 && i < waiters.size(); ++i) {
    own_ends.insert(NodeOfProcess(job_.thread(waiters[i]).pid));
  }
  std::erase_if(nodes, [&](int node) {
    return ThreadAt(node) < 0 || own_ends.contains(node) || (guessed && ReachesEverything(job_, ThreadAt(node)));
  });
  if (guessed) {
    // Through the objects of a framework, its idle threads and tasks can reach nearly anything.
    std::erase_if(nodes, [&](int node) {
      const int index = ThreadAt(node);
      return job_.thread(index).library_thread && job_.IsIdle(index) && !job_.AwaitsAnswer(index);
    });
    // A library's monitor can fail whatever it watches, which is not what anyone waits for.
    DropUnlessAll(nodes,
                  [&](int node) { return job_.thread(ThreadAt(node)).library_thread && job_.IsTimer(ThreadAt(node)); });
    const bool owes = nodes.size() == 1 && job_.Expects(waiters[0], Expectation::kOwed);
    const auto may_work = [&](int node) { return !job_.IsLasting(job_.Quiet(ThreadAt(node))); };
    if (!owes && std::ranges::any_of(nodes, may_work)) return {};
  }
  if (resource.needs_all) return nodes;
  // Of the ranks that could send, those that wait for others cannot.
  DropUnlessAll(nodes, [&](int node) { return resource.in_group && job_.WaitsInGroup(ThreadAt(node)); });
  // Nor is a consumer that waits for its next item the one that has not finished the last.
  DropUnlessAll(nodes, [&](int node) {
    const int index = ThreadAt(node);
    return resource.kind == WaitKind::kQueueJoin && job_.IsIdle(index) &&
           !job_.Awaited(index)->kind.IsOneOf({WaitKind::kSleep, WaitKind::kFilePoll});
  });
  DropUnlessAll(nodes, [&](int node) { return resource.evidence != Evidence::kWeak && job_.IsIdle(ThreadAt(node)); });
  return nodes;
}

std::vector<int> JobGraph::InputNodes() const {
  std::vector<int> nodes;
  for (const int index : job_.ThreadsWhere([&](int index) { return TakesInput(job_, index); })) {
    nodes.push_back(index);
    // A library's listener is no working thread, but it serves its process all the same.
    if (job_.FindProcess(job_.thread(index).pid) != nullptr) nodes.push_back(NodeOfProcess(job_.thread(index).pid));
  }
  for (const Process& process : job_.inspection().processes) {
    if (process.listening && !job_.RankOf(process.pid)) nodes.push_back(NodeOfProcess(process.pid));
  }
  return nodes;
}

Edges JobGraph::Select(const std::function<bool(int from, const Edge& edge)>& keep) const {
  Edges selected(edges_.size());
  for (int from = 0; from < size(); ++from) {
    for (const Edge& edge : edges_[from]) {
      if (keep(from, edge)) selected[from].push_back(edge.to);
    }
  }
  return selected;
}

std::vector<int> JobGraph::ProvidersOf(int index) const {
  std::vector<int> providers;
  if (chains_[index].empty()) return providers;
  for (const int node : chains_[chains_[index][0]]) providers.push_back(ThreadAt(node));
  return providers;
}

std::vector<bool> JobGraph::LeadTo(const ThreadTest& test) const {
  return ReachableSet(needed_by_, job_.ThreadsWhere(test));
}

// A main thread that rests may have left its work to any other, but that is no reason to let someone wait for it.
Edges JobGraph::Awaits() const {
  Edges edges = needs_;
  for (int index = 0; index < job_.size(); ++index) {
    Neighbours& own = edges[index];
    own.erase(std::remove_if(own.begin(), own.end(), [&](int to) { return IsProcess(to); }), own.end());
  }
  return edges;
}

int JobGraph::WorkerBehind(int index) const {
  for (const int node : Reachable(Awaits(), {index}, std::vector<bool>(size(), true))) {
    if (IsThread(node) && !job_.ResultOf(node).empty()) return node;
  }
  return -1;
}

std::vector<bool> JobGraph::BehindWork() const {
  return ReachableSet(Reversed(Awaits()), job_.ThreadsWhere([&](int index) { return !job_.ResultOf(index).empty(); }));
}

std::vector<int> JobGraph::Foreground() const {
  std::vector<int> processes(outside_ - first_process_);
  std::iota(processes.begin(), processes.end(), first_process_);
  const std::vector<bool> needed = ReachableSet(needs_, processes);
  return job_.ThreadsWhere([&](int index) { return needed[index]; });
}

// Not through a whole process: its main thread counts anyway, and its others may have nothing to do with the wait.
std::vector<bool> JobGraph::Demanded(std::vector<int> from) const {
  std::ranges::copy(job_.ThreadsWhere([&](int index) { return job_.IsMain(index); }), std::back_inserter(from));
  return ReachableSet(
      Select([&](int /*from*/, const Edge& edge) { return job_.IsLasting(edge.age) && !IsProcess(edge.to); }), from);
}

// Ranks come to a halt one after another. Where there is no live culprit, no edge leads to those that came last.
std::vector<int> JobGraph::LaterRanks(const Cause& cause) const {
  std::set<int> groups;
  absl::flat_hash_set<int> operations;
  for (const int index : cause.evidence) {
    if (!cause.culprits.empty() || !job_.WaitsInGroup(index)) continue;
    groups.insert(job_.Awaited(index)->in_group->group);
    operations.insert(job_.ResourceOf(index));
  }
  std::vector<int> later;
  for (const int group : groups) {
    std::ranges::copy_if(waiters_in_group_[group], std::back_inserter(later),
                         [&](int index) { return cause.by_network || operations.contains(job_.ResourceOf(index)); });
  }
  return later;
}

void JobGraph::AddWaiters(Cause& cause) const {
  std::vector<int> held;
  IdSet seen;
  const auto add = [&](int node) {
    if (seen.Add(node)) held.push_back(node);
  };
  std::ranges::for_each(cause.culprits, add);
  const auto culprits = std::ssize(held);
  std::ranges::for_each(cause.waiters, add);
  std::ranges::for_each(LaterRanks(cause), add);
  IdMap<size_t> parties_held;
  // Only threads are queued, so that they come in the order of their distance.
  const std::function<void(int)> spread = [&](int party) {
    for (const int node : holds_up_[party]) {
      const size_t needed = kinds_[node] == WaitGraph::Kind::kAll ? 1 : held_by_[node].size();
      if (++parties_held[node] == needed) IsThread(node) ? add(node) : spread(node);
    }
  };
  for (size_t i = 0; i < held.size(); ++i) spread(held[i]);  // NOLINT(modernize-loop-convert): it grows.
  cause.waiters.assign(held.begin() + culprits, held.end());
  std::erase_if(cause.waiters, [&](int index) {
    const Thread& thread = job_.thread(index);
    if (!job_.IsIdle(index)) return false;
    // A helper process that runs none of the user's code, and waits for all the others to end.
    const bool service = thread.stack && !job_.RunsUserCode(index) && job_.PartiesOf(index).size() > 1 &&
                         job_.ThreadsOf(thread.pid).size() == 1 && job_.ChildrenOf(thread.pid).empty();
    return (thread.library_thread) || service;
  });
}

}  // namespace torchbpf
