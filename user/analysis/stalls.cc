#include "analysis/stalls.h"

#include <algorithm>
#include <map>

#include "analysis/disagreements.h"
#include "analysis/stall_starts.h"

namespace torchbpf {
namespace {

// Follows the chains from the starts of stalls to their ends.
class StallFinder {
 public:
  StallFinder(const JobGraph& graph, const std::vector<bool>& explained)
      : graph_(graph),
        job_(graph.job()),
        links_(graph.chains()),
        open_(links_.size(), true),
        involved_(links_.size()),
        is_end_(links_.size()),
        starts_(links_.size()) {
    for (int index = 0; index < job_.size(); ++index) open_[index] = !explained[index];
  }

  std::vector<Cause> Find(std::vector<int> starts) && {
    for (const int index : starts) starts_[index] = true;
    TieAgents(starts);
    TieRequests(starts);
    for (const int node : Reachable(links_, starts, open_)) involved_[node] = true;
    for (const std::vector<int>& sink : SinkComponents(links_, involved_)) is_end_[WeakestLink(sink)] = true;
    TieFindings();
    std::vector<Cause> causes;
    for (const int start : starts) {
      if (!involved_[start]) continue;
      const std::vector<int> nodes = Reachable(ties_, {start}, involved_);
      for (const int node : nodes) involved_[node] = false;
      Cause cause = Blame(nodes);
      if (cause.culprits.empty() && !cause.by_network) continue;
      // Nearest first, and then those that an any-of wait would leave out.
      graph_.AddWaiters(cause);
      std::ranges::copy(cause.evidence, std::back_inserter(cause.waiters));
      graph_.AddWaiters(cause);
      causes.push_back(std::move(cause));
    }
    return causes;
  }

 private:
  // A loop that is no deadlock has a way out. It is at the wait whose parties are least certain.
  int WeakestLink(const std::vector<int>& loop) const {
    const auto doubt = [&](int node) {
      if (!graph_.IsThread(node) || job_.Awaited(node) == nullptr) {
        return std::tuple(graph_.IsThread(node), false, Evidence::kProven, false);
      }
      // One that polls for new work while others wait for it has dropped what it was given.
      const bool dropped = job_.IsIdle(node) && job_.WakeupOf(node) == Wakeup::kPoll;
      return std::tuple(true, dropped, job_.Awaited(node)->evidence, !job_.Expects(node, Expectation::kOwed));
    };
    return std::ranges::max(loop, {}, doubt);
  }

  // The agents at one rendezvous wait for the same thing, so those that came later are in the first one's stall.
  void TieAgents(std::vector<int>& starts) {
    for (const std::vector<int>& agents : AgentsByRendezvous(job_)) {
      const auto first = std::ranges::find_if(agents, [&](int index) { return starts_[index]; });
      if (first == agents.end()) continue;
      for (const int index : agents) {
        if (!open_[index]) continue;
        if (!starts_[index]) starts.push_back(index);
        ties_[index].push_back(*first);
        ties_[*first].push_back(index);
      }
    }
  }

  // The requests that one process leaves unanswered are one hang, though what they all need may not be known.
  void TieRequests(const std::vector<int>& starts) {
    std::map<int, int> first_of_process;
    for (const int index : starts) {
      if (!IsRequest(job_.thread(index))) continue;
      const int first = first_of_process.try_emplace(job_.thread(index).pid, index).first->second;
      ties_[index].push_back(first);
      ties_[first].push_back(index);
    }
  }

  // Chains that meet are one finding. So are threads that all wait for one thing with no one known behind it.
  void TieFindings() {
    for (int node = 0; node < std::ssize(links_); ++node) {
      std::ranges::copy(links_[node], std::back_inserter(ties_[node]));
      if (!graph_.IsThread(node) || !involved_[node] || !links_[node].empty() ||
          !(starts_[node] || IsOverdue(job_, node)) || !job_.Confirmed(node)) {
        continue;
      }
      int resource = graph_.NodeAwaitedBy(node);
      if (const Boxed<GroupWait>& wait = job_.Awaited(node)->in_group) {
        resource = node_of_group_.try_emplace(wait->group, resource).first->second;
      }
      ties_[node].push_back(resource);
      ties_[resource].push_back(node);
      involved_[resource] = true;
    }
  }

  // Such a rank is not the one to blame, even where the chain cannot go on: its peers are unseen, or data still flows.
  // A receive from any of several ranks is the exception, as no one else is known.
  bool WaitsForItsGroup(int index) const {
    const Resource* resource = job_.Awaited(index);
    if (resource == nullptr || !resource->in_group || !job_.IsLasting(job_.thread(index).wait->age_ns)) {
      return false;
    }
    if (resource->belief && IsOutOfReach(*resource->belief) && links_[index].empty()) return false;
    return resource->needs_all || job_.PartiesOf(index).size() < 2;
  }

  Cause Blame(const std::vector<int>& nodes) const {
    Cause cause;
    for (const int node : nodes) {
      if (!graph_.IsThread(node)) continue;
      const OperationStatus* status = job_.StatusOf(node);
      const bool agreed = status != nullptr && status->kind == OperationStatus::Kind::kAgreed;
      cause.by_network = cause.by_network || (agreed && job_.Waited(node) >= job_.threshold());
      const bool to_blame = is_end_[node] && !WaitsForItsGroup(node) && job_.OnBehalfOf(node) == node;
      (to_blame ? cause.culprits : cause.evidence).push_back(node);
    }
    // A request that has not reached the user's code is queued behind those that have.
    const auto is_queued = [&](int index) { return IsRequest(job_.thread(index)) && !job_.RunsUserCode(index); };
    if (!std::ranges::all_of(cause.culprits, is_queued)) {
      std::ranges::copy_if(cause.culprits, std::back_inserter(cause.evidence), is_queued);
      std::erase_if(cause.culprits, is_queued);
    }
    cause.by_network = cause.by_network && cause.culprits.empty();
    return cause;
  }

  const JobGraph& graph_;
  const InspectionIndex& job_;
  const Edges& links_;
  Edges ties_ = Reversed(links_);  // TieFindings makes them go both ways.
  std::vector<bool> open_;         // In no other finding.
  std::vector<bool> involved_;     // In a stall that has no Cause yet.
  std::vector<bool> is_end_;
  std::vector<bool> starts_;
  std::map<int, int> node_of_group_;  // The resource that stands for all waits in a group.
};

}  // namespace

std::vector<Cause> FindStalls(const JobGraph& graph, const std::vector<bool>& explained) {
  return StallFinder(graph, explained).Find(FindStallStarts(graph, explained));
}

}  // namespace torchbpf
