#include "analysis/wait_chains.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"

namespace torchbpf {

WaitChains::WaitChains(const LookIndex& job) : job_(job), waiters_(job.look().resources.size()), provides_(job.size()) {
  for (int index = 0; index < job.size(); ++index) {
    if (job.SeenTwice(index)) waiters_[job.ResourceOf(index)].push_back(index);
  }
  for (int resource = 0; resource < std::ssize(waiters_); ++resource) {
    const std::vector<int>& candidates = candidates_.emplace_back(CandidatesOf(resource));
    for (const int candidate : candidates) provides_[candidate].push_back(resource);
    // Going on would mean picking one of several who may be innocent.
    const Resource& awaited = job.look().resources[resource];
    const bool doubtful = !awaited.needs_all && candidates.size() > 1 && awaited.evidence == Evidence::kWeak;
    providers_.push_back(doubtful ? std::vector<int>() : candidates);
  }
}

// The thread that stands for a process: its only one at work, or else its main thread. One that only takes in new work
// has handed it to another.
int WaitChains::RepresentativeOf(int pid) const {
  std::vector<int> working = job_.WorkingThreadsOf(pid);
  const int main = job_.FindThread(pid);
  const auto takes_work = [&](int index) {
    using enum WaitKind;
    const std::optional<Wait>& wait = job_.thread(index).wait;
    return wait && wait->idle && job_.Awaited(index)->kind.IsOneOf({kAccept, kPoll, kPipeRead, kSocketRead, kQueueGet});
  };
  if (working.size() > 1 && main >= 0 && takes_work(main)) std::erase_if(working, takes_work);
  return working.size() == 1 ? working[0] : main;
}

// A script's top level can reach everything, so its thread is a candidate for every wait, and mostly an innocent one.
std::vector<int> WaitChains::LikelyCandidates(std::vector<int> candidates, bool must_end) const {
  std::erase_if(candidates, [&](int index) {
    const Stack& stack = job_.thread(index).stack;
    const bool at_top_level = stack && std::ranges::any_of(*stack, [](const Frame& frame) {
                                return frame.user && frame.function == "<module>";
                              });
    const std::optional<Wait>& wait = job_.thread(index).wait;
    return at_top_level && !(wait && (wait->must_end || wait->request));
  });
  // A library's monitor can fail whatever it watches, which is not what anyone waits for.
  const auto monitors = [&](int index) { return job_.thread(index).library_thread && job_.IsTimer(index); };
  if (!std::ranges::all_of(candidates, monitors)) std::erase_if(candidates, monitors);
  if (must_end && candidates.size() == 1) return candidates;
  const auto moves = [&](int index) { return 2 * job_.Quiet(index) < job_.threshold(); };
  return std::ranges::any_of(candidates, moves) ? std::vector<int>() : candidates;
}

std::vector<int> WaitChains::CandidatesOf(int index) const {
  const Resource& resource = job_.look().resources[index];
  if ((resource.evidence == Evidence::kGuess && !resource.searched) || waiters_[index].empty()) return {};
  std::vector<int> providers;
  for (const Party& party : resource.parties) {
    if (party.kind == Party::Kind::kOutside && !resource.needs_all) return {};
    // A process does not wait for its own end of a pipe, which it has only inherited.
    const auto in_party = [&](int waiter) { return job_.thread(waiter).pid == party.pid; };
    const bool own_end = party.kind == Party::Kind::kProcess && resource.parties.size() > 1 &&
                         std::ranges::any_of(waiters_[index], in_party);
    const int provider = party.kind == Party::Kind::kThread                ? job_.FindThread(party.tid)
                         : party.kind == Party::Kind::kProcess && !own_end ? RepresentativeOf(party.pid)
                                                                           : -1;
    if (provider >= 0) providers.push_back(provider);
  }
  if (resource.evidence == Evidence::kGuess) {
    providers = LikelyCandidates(std::move(providers), job_.thread(waiters_[index][0]).wait->must_end);
  }
  if (resource.needs_all || providers.size() < 2) return providers;
  const auto idle = [&](int provider) { return job_.thread(provider).wait && job_.thread(provider).wait->idle; };
  // Of the ranks that could send, those that wait for others cannot.
  const auto waits_in_group = [&](int provider) {
    return job_.Awaited(provider) != nullptr && job_.Awaited(provider)->in_group;
  };
  if (resource.in_group && !std::ranges::all_of(providers, waits_in_group)) std::erase_if(providers, waits_in_group);
  if (resource.evidence == Evidence::kWeak) return providers;
  if (!std::ranges::all_of(providers, idle)) std::erase_if(providers, idle);
  return providers;
}

void WaitChains::AddWaiters(Cause& cause) const {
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
      const size_t needed = job_.look().resources[resource].needs_all ? 1 : candidates_[resource].size();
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
    return (thread.library_thread || service) && thread.wait && thread.wait->idle;
  });
}

// A holder that keeps making short waits of its own is itself the end of the chain.
Edges WaitChains::LastingLinks() const {
  Edges links(job_.size());
  for (int index = 0; index < job_.size(); ++index) {
    if (!job_.Confirmed(index) || 2 * job_.Waited(index) < job_.threshold()) continue;
    const int resource = job_.ResourceOf(index);
    if (!providers_[resource].empty()) links[index] = {job_.size() + resource};
  }
  links.insert(links.end(), providers_.begin(), providers_.end());
  return links;
}

}  // namespace torchbpf
