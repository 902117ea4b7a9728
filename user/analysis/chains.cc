#include "analysis/chains.h"

#include <algorithm>
#include <map>

#include "absl/container/flat_hash_set.h"

namespace torchbpf {

Chains::Chains(const Job& job) : job_(job), waiters_(job.look().resources.size()), provides_(job.size()) {
  for (int index = 0; index < job.size(); ++index) {
    if (job.SeenTwice(index)) waiters_[job.ResourceOf(index)].push_back(index);
  }
  for (int resource = 0; resource < std::ssize(waiters_); ++resource) {
    for (const int provider : providers_.emplace_back(ProvidersOf(resource))) provides_[provider].push_back(resource);
  }
}

// The thread that stands for a process: its only one at work, or else its main thread.
int Chains::AgentOf(int pid) const {
  const std::vector<int> agents = job_.AgentsOf(pid);
  return agents.size() == 1 ? agents[0] : job_.FindThread(pid);
}

// Empty where going on would mean picking one of several who may be innocent.
std::vector<int> Chains::ProvidersOf(int index) const {
  const Resource& resource = job_.look().resources[index];
  if (resource.evidence == Evidence::kGuess || waiters_[index].empty()) return {};
  std::vector<int> providers;
  for (const Party& party : resource.parties) {
    if (party.kind == Party::Kind::kOutside && !resource.needs_all) return {};
    // A process does not wait for its own end of a pipe, which it has only inherited.
    const auto in_party = [&](int waiter) { return job_.thread(waiter).pid == party.pid; };
    const bool own_end = party.kind == Party::Kind::kProcess && resource.parties.size() > 1 &&
                         std::ranges::any_of(waiters_[index], in_party);
    const int provider = party.kind == Party::Kind::kThread                ? job_.FindThread(party.tid)
                         : party.kind == Party::Kind::kProcess && !own_end ? AgentOf(party.pid)
                                                                           : -1;
    if (provider >= 0) providers.push_back(provider);
  }
  if (resource.needs_all || providers.size() < 2) return providers;
  const auto idle = [&](int provider) { return job_.thread(provider).wait && job_.thread(provider).wait->idle; };
  if (resource.evidence == Evidence::kWeak) return {};
  if (!std::ranges::all_of(providers, idle)) std::erase_if(providers, idle);
  return providers;
}

void Chains::AddWaiters(Cause& cause) const {
  std::vector<int> held;
  absl::flat_hash_set<int> seen;
  const auto add = [&](const std::vector<int>& threads) {
    std::ranges::copy_if(threads, std::back_inserter(held), [&](int index) { return seen.insert(index).second; });
  };
  add(cause.culprits);
  const size_t culprits = held.size();
  add(cause.waiters);
  absl::flat_hash_map<int, size_t> providers_held;
  for (size_t i = 0; i < held.size(); ++i) {  // NOLINT(modernize-loop-convert): it grows.
    for (const int resource : provides_[held[i]]) {
      const size_t needed = job_.look().resources[resource].needs_all ? 1 : providers_[resource].size();
      if (++providers_held[resource] == needed) add(waiters_[resource]);
    }
  }
  cause.waiters.assign(held.begin() + static_cast<ptrdiff_t>(culprits), held.end());
  std::erase_if(cause.waiters, [&](int index) {
    const Thread& thread = job_.thread(index);
    // Such as multiprocessing's resource tracker, which waits for every process of the job to end.
    const bool service = thread.stack && std::ranges::none_of(*thread.stack, &Frame::user) &&
                         job_.Awaited(index) != nullptr && job_.PartiesOf(index).size() > 1 &&
                         job_.ThreadsOf(thread.pid).size() == 1 && !job_.HasChildren(thread.pid);
    return (thread.helper || service) && thread.wait && thread.wait->idle;
  });
}

bool Chains::Starts(int index) const {
  const Thread& thread = job_.thread(index);
  return (thread.wait && thread.wait->must_end && job_.Waited(index) >= job_.threshold()) ||
         job_.InTask(index) >= job_.threshold();
}

// Such a rank is not the one to blame, even where the chain cannot go on: its peers are unseen, or data still flows.
// A receive from any of several ranks is the exception, as no one else is known.
bool Chains::WaitsForItsGroup(int index) const {
  const Resource* resource = job_.Awaited(index);
  if (resource == nullptr || !resource->in_group || 2 * job_.thread(index).wait->age_ns < job_.threshold()) {
    return false;
  }
  return resource->needs_all || job_.PartiesOf(index).size() < 2;
}

// Threads, then resources. A holder that keeps making short waits of its own is itself the end of the chain.
Edges Chains::LastingLinks() const {
  Edges links(job_.size());
  for (int index = 0; index < job_.size(); ++index) {
    if (!job_.Confirmed(index) || 2 * job_.Waited(index) < job_.threshold()) continue;
    const int resource = job_.ResourceOf(index);
    if (!providers_[resource].empty()) links[index] = {job_.size() + resource};
  }
  links.insert(links.end(), providers_.begin(), providers_.end());
  return links;
}

// A loop that is no deadlock has a way out. It is at the wait whose parties are least certain.
int Chains::WeakestLink(const std::vector<int>& loop) const {
  const auto doubt = [&](int node) {
    if (node >= job_.size() || job_.Awaited(node) == nullptr) {
      return std::tuple(node < job_.size(), Evidence::kProven, false);
    }
    return std::tuple(true, job_.Awaited(node)->evidence, !job_.thread(node).wait->must_end);
  };
  return std::ranges::max(loop, {}, doubt);
}

std::vector<Cause> Chains::FindStalls(const std::vector<bool>& explained) const {
  const Edges links = LastingLinks();
  std::vector<bool> open(links.size(), true);
  for (int index = 0; index < job_.size(); ++index) open[index] = !explained[index];

  Edges both_ways = Reversed(links);
  std::vector<int> working_ends;
  for (int index = 0; index < job_.size(); ++index) {
    const bool working = job_.thread(index).in_place_ns < job_.threshold();
    if (open[index] && links[index].empty() && working) working_ends.push_back(index);
  }
  std::vector<bool> behind_work(links.size());
  for (const int node : Reachable(both_ways, working_ends, open)) behind_work[node] = true;

  std::vector<int> starters;
  for (int index = 0; index < job_.size(); ++index) {
    if (!open[index] || !Starts(index)) continue;
    const Thread& thread = job_.thread(index);
    const bool own_wait = thread.wait && thread.wait->must_end && job_.Waited(index) >= job_.threshold();
    if (own_wait || !thread.task->excused_by_progress || !behind_work[index]) starters.push_back(index);
  }
  std::vector<bool> involved(links.size());
  for (const int node : Reachable(links, starters, open)) involved[node] = true;
  std::vector<bool> is_end(links.size());
  for (const std::vector<int>& sink : SinkComponents(links, involved)) is_end[WeakestLink(sink)] = true;

  // Chains that meet are one finding. So are threads that all wait for one thing with no one known behind it.
  std::map<int, int> first_of_group;
  for (int node = 0; node < std::ssize(links); ++node) {
    std::ranges::copy(links[node], std::back_inserter(both_ways[node]));
    if (node >= job_.size() || !involved[node] || !links[node].empty() || !Starts(node) || !job_.Confirmed(node)) {
      continue;
    }
    int resource = job_.size() + job_.ResourceOf(node);
    if (const std::optional<GroupWait>& wait = job_.Awaited(node)->in_group) {
      resource = first_of_group.try_emplace(wait->group, resource).first->second;
    }
    both_ways[node].push_back(resource);
    both_ways[resource].push_back(node);
    involved[resource] = true;
  }
  absl::flat_hash_map<int, std::vector<int>> late_in;  // By the node that stands for a group, all who wait in it.
  for (int index = 0; index < job_.size(); ++index) {
    if (!open[index] || !job_.SeenTwice(index) || !job_.Awaited(index)->in_group) continue;
    const auto group = first_of_group.find(job_.Awaited(index)->in_group->group);
    if (group != first_of_group.end()) late_in[group->second].push_back(index);
  }
  std::vector<Cause> causes;
  for (const int starter : starters) {
    if (!involved[starter]) continue;
    Cause cause;
    const std::vector<int> nodes = Reachable(both_ways, {starter}, involved);
    for (const int node : nodes) {
      involved[node] = false;
      if (node >= job_.size()) continue;
      const Standing* standing = job_.StandingOf(node);
      const bool agreed = standing != nullptr && standing->kind == Standing::Kind::kAgreed;
      cause.by_network = cause.by_network || (agreed && job_.Waited(node) >= job_.threshold());
      const bool to_blame = is_end[node] && !WaitsForItsGroup(node) && job_.Principal(node) == node;
      (to_blame ? cause.culprits : cause.evidence).push_back(node);
    }
    cause.by_network = cause.by_network && cause.culprits.empty();
    if (cause.culprits.empty() && !cause.by_network) continue;
    // The ranks came to a halt one after another, and the later ones are not past the threshold yet.
    for (size_t i = 0; cause.by_network && i < nodes.size(); ++i) {
      if (late_in.contains(nodes[i])) std::ranges::copy(late_in[nodes[i]], std::back_inserter(cause.waiters));
    }
    // Nearest first, and then those that an any-of wait would leave out.
    AddWaiters(cause);
    std::ranges::copy(cause.evidence, std::back_inserter(cause.waiters));
    AddWaiters(cause);
    causes.push_back(std::move(cause));
  }
  return causes;
}

}  // namespace torchbpf
