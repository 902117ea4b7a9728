#include "analysis/stalls.h"

#include <algorithm>
#include <map>

#include "analysis/disagreements.h"

namespace torchbpf {
namespace {

// Its nodes are those of WaitChains::LastingLinks: threads, and then resources.
class StallFinder {
 public:
  StallFinder(const LookIndex& job, const WaitChains& chains, const Dependencies& dependencies,
              const std::vector<bool>& explained)
      : job_(job),
        chains_(chains),
        dependencies_(dependencies),
        links_(chains.LastingLinks()),
        open_(links_.size(), true),
        involved_(links_.size()),
        is_end_(links_.size()),
        starts_(links_.size()) {
    for (int index = 0; index < job.size(); ++index) open_[index] = !explained[index];
  }

  std::vector<Cause> Find() && {
    std::vector<int> starters = Starters();
    std::ranges::copy(DependentStarters(starters), std::back_inserter(starters));
    for (const int index : starters) starts_[index] = true;
    for (const int node : Reachable(links_, starters, open_)) involved_[node] = true;
    for (const std::vector<int>& sink : SinkComponents(links_, involved_)) is_end_[WeakestLink(sink)] = true;
    TieFindings();
    ListGroupWaiters();
    std::vector<Cause> causes;
    for (const int starter : starters) {
      if (!involved_[starter]) continue;
      const std::vector<int> nodes = Reachable(ties_, {starter}, involved_);
      for (const int node : nodes) involved_[node] = false;
      Cause cause = Blame(nodes);
      if (cause.culprits.empty() && !cause.by_network) continue;
      AddWaiters(nodes, cause);
      causes.push_back(std::move(cause));
    }
    return causes;
  }

 private:
  bool WaitIsOverdue(int index) const {
    const std::optional<Wait>& wait = job_.thread(index).wait;
    return wait && wait->must_end && job_.Waited(index) >= job_.threshold() && !dependencies_.IsStanding(index);
  }

  bool IsOverdue(int index) const { return WaitIsOverdue(index) || job_.InTask(index) >= job_.threshold(); }

  // An interpreter that frees its objects is in none of the user's code, and shows no sign but that it runs.
  bool Works(int index) const {
    const Thread& thread = job_.thread(index);
    const bool own_code = thread.stack && std::ranges::any_of(*thread.stack, &Frame::user);
    return job_.Quiet(index) < job_.threshold() ||
           (thread.busy && (thread.in_place_ns < job_.threshold() || !own_code));
  }

  // For each node, whether some chain from it ends at a thread that works.
  std::vector<bool> BehindWork() const {
    std::vector<int> working_ends;
    for (int index = 0; index < job_.size(); ++index) {
      if (open_[index] && links_[index].empty() && Works(index)) working_ends.push_back(index);
    }
    std::vector<bool> behind_work(links_.size());
    for (const int node : Reachable(ties_, working_ends, open_)) behind_work[node] = true;
    return behind_work;
  }

  // Whom it waits for is known, but one look is too few to follow the chain there.
  bool AwaitsConfirmation(int index) const {
    const Resource* resource = job_.Awaited(index);
    return resource != nullptr && !resource->parties.empty() && !job_.thread(index).wait->timed &&
           !job_.Confirmed(index);
  }

  // The threads whose wait or task is reason enough for a stall.
  std::vector<int> Starters() const {
    const std::vector<bool> behind_work = BehindWork();
    std::vector<int> starters;
    for (int index = 0; index < job_.size(); ++index) {
      if (!open_[index] || !IsOverdue(index)) continue;
      if (WaitIsOverdue(index) || !job_.thread(index).task->excused_by_progress ||
          !(behind_work[index] || AwaitsConfirmation(index))) {
        starters.push_back(index);
      }
    }
    return starters;
  }

  std::vector<int> ProvidersOf(int index) const {
    return links_[index].empty() ? std::vector<int>() : links_[links_[index][0]];
  }

  // Nothing that is alive could end the wait.
  bool IsUnprovided(int index) const {
    const Wait& wait = *job_.thread(index).wait;
    return job_.Awaited(index)->searched && job_.PartiesOf(index).empty() && !wait.polls &&
           !job_.CouldSurprise(job_.thread(index).pid);
  }

  // Those who could set the event go round and round. A queue's producer that does so may be waiting for work.
  bool AwaitsLoops(int index) const {
    const auto loops = [&](int provider) {
      return job_.thread(provider).loops && job_.IsTimer(provider) && job_.Quiet(provider) >= job_.threshold();
    };
    const std::vector<int> providers = ProvidersOf(index);
    return job_.Awaited(index)->kind == WaitKind::kEvent && !providers.empty() &&
           std::ranges::all_of(providers, loops) && !job_.CouldSurprise(job_.thread(index).pid);
  }

  // Waits that are a stall only by what lies behind them, and only if someone depends on them.
  std::vector<int> DependentStarters(const std::vector<int>& sure) const {
    const std::vector<bool> demanded = dependencies_.Demanded(sure);
    std::vector<int> overdue;
    for (int index = 0; index < job_.size(); ++index) {
      if (open_[index] && demanded[index] && job_.Waited(index) >= job_.threshold() && !WaitIsOverdue(index)) {
        overdue.push_back(index);
      }
    }
    std::erase_if(overdue, [&](int index) {
      return !job_.thread(index).wait->request && !IsUnprovided(index) && !AwaitsLoops(index);
    });
    if (overdue.empty()) return {};

    const auto outside = [&](int index) {
      return job_.Awaited(index)->evidence == Evidence::kGuess ||
             std::ranges::count(job_.PartiesOf(index), Party::Kind::kOutside, &Party::kind) > 0;
    };
    std::vector<bool> is_cause(job_.size());
    for (const int index : sure) is_cause[index] = true;
    const std::vector<bool> behind_sure =
        dependencies_.LeadTo([&](int index) { return !open_[index] || is_cause[index]; });
    for (const int index : overdue) {
      is_cause[index] = is_cause[index] || (job_.thread(index).wait->request && outside(index));
    }
    const std::vector<bool> behind_cause =
        dependencies_.LeadTo([&](int index) { return !open_[index] || is_cause[index]; });
    const std::vector<bool> behind_work = dependencies_.LeadTo(
        [&](int index) { return job_.Quiet(index) < job_.threshold() && !std::ranges::binary_search(overdue, index); });
    const std::vector<bool> behind_input = dependencies_.LeadToInput();
    // One root cause is one finding, and a chain that is sure makes the others its waiters anyway.
    std::erase_if(overdue, [&](int index) {
      if (!job_.thread(index).wait->request) return static_cast<bool>(behind_sure[index]);
      if (outside(index)) return false;
      const std::vector<int> providers = ProvidersOf(index);
      const bool serve_others = !providers.empty() && std::ranges::all_of(providers, [&](int provider) {
        const Resource* own = job_.Awaited(provider);
        return behind_input[provider] &&
               (own == nullptr || own->kind != WaitKind::kSleep || job_.thread(provider).wait->polls);
      });
      return behind_cause[index] || behind_work[index] || serve_others;
    });
    return overdue;
  }

  // A loop that is no deadlock has a way out. It is at the wait whose parties are least certain.
  int WeakestLink(const std::vector<int>& loop) const {
    const auto doubt = [&](int node) {
      if (node >= job_.size() || job_.Awaited(node) == nullptr) {
        return std::tuple(node < job_.size(), false, Evidence::kProven, false);
      }
      // One that polls for new work while others wait for it has dropped what it was given.
      const Wait& wait = *job_.thread(node).wait;
      return std::tuple(true, wait.idle && wait.polls, job_.Awaited(node)->evidence, !wait.must_end);
    };
    return std::ranges::max(loop, {}, doubt);
  }

  // Chains that meet are one finding. So are threads that all wait for one thing with no one known behind it.
  void TieFindings() {
    for (int node = 0; node < std::ssize(links_); ++node) {
      std::ranges::copy(links_[node], std::back_inserter(ties_[node]));
      if (node >= job_.size() || !involved_[node] || !links_[node].empty() || !(starts_[node] || IsOverdue(node)) ||
          !job_.Confirmed(node)) {
        continue;
      }
      int resource = job_.size() + job_.ResourceOf(node);
      if (const std::optional<GroupWait>& wait = job_.Awaited(node)->in_group) {
        resource = node_of_group_.try_emplace(wait->group, resource).first->second;
      }
      ties_[node].push_back(resource);
      ties_[resource].push_back(node);
      involved_[resource] = true;
    }
  }

  void ListGroupWaiters() {
    for (int index = 0; index < job_.size(); ++index) {
      if (!open_[index] || !job_.SeenTwice(index) || !job_.Awaited(index)->in_group) continue;
      const auto group = node_of_group_.find(job_.Awaited(index)->in_group->group);
      if (group != node_of_group_.end()) group_waiters_[group->second].push_back(index);
    }
  }

  // Such a rank is not the one to blame, even where the chain cannot go on: its peers are unseen, or data still flows.
  // A receive from any of several ranks is the exception, as no one else is known.
  bool WaitsForItsGroup(int index) const {
    const Resource* resource = job_.Awaited(index);
    if (resource == nullptr || !resource->in_group || 2 * job_.thread(index).wait->age_ns < job_.threshold()) {
      return false;
    }
    if (resource->belief && IsOutOfReach(*resource->belief) && links_[index].empty()) return false;
    return resource->needs_all || job_.PartiesOf(index).size() < 2;
  }

  Cause Blame(const std::vector<int>& nodes) const {
    Cause cause;
    for (const int node : nodes) {
      if (node >= job_.size()) continue;
      const OperationStatus* status = job_.StatusOf(node);
      const bool agreed = status != nullptr && status->kind == OperationStatus::Kind::kAgreed;
      cause.by_network = cause.by_network || (agreed && job_.Waited(node) >= job_.threshold());
      const bool to_blame = is_end_[node] && !WaitsForItsGroup(node) && job_.OnBehalfOf(node) == node;
      (to_blame ? cause.culprits : cause.evidence).push_back(node);
    }
    cause.by_network = cause.by_network && cause.culprits.empty();
    return cause;
  }

  void AddWaiters(const std::vector<int>& nodes, Cause& cause) const {
    // The ranks came to a halt one after another, and the later ones are not past the threshold yet.
    for (size_t i = 0; cause.by_network && i < nodes.size(); ++i) {
      const auto waiters = group_waiters_.find(nodes[i]);
      if (waiters != group_waiters_.end()) std::ranges::copy(waiters->second, std::back_inserter(cause.waiters));
    }
    // Nearest first, and then those that an any-of wait would leave out.
    chains_.AddWaiters(cause);
    std::ranges::copy(cause.evidence, std::back_inserter(cause.waiters));
    chains_.AddWaiters(cause);
  }

  const LookIndex& job_;
  const WaitChains& chains_;
  const Dependencies& dependencies_;
  const Edges links_;
  Edges ties_ = Reversed(links_);  // TieFindings makes them go both ways.
  std::vector<bool> open_;         // In no other finding.
  std::vector<bool> involved_;     // In a stall that has no Cause yet.
  std::vector<bool> is_end_;
  std::vector<bool> starts_;
  std::map<int, int> node_of_group_;                          // The resource that stands for all waits in a group.
  absl::flat_hash_map<int, std::vector<int>> group_waiters_;  // By that node.
};

}  // namespace

std::vector<Cause> FindStalls(const LookIndex& job, const WaitChains& chains, const Dependencies& dependencies,
                              const std::vector<bool>& explained) {
  return StallFinder(job, chains, dependencies, explained).Find();
}

}  // namespace torchbpf
