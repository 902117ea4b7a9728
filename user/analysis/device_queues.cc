#include "analysis/device_queues.h"

#include <algorithm>
#include <deque>
#include <map>

#include "absl/container/flat_hash_map.h"
#include "analysis/operations.h"
#include "snapshot/rank_index.h"

namespace torchbpf {
namespace {

using GroupAndSequence = std::pair<int, int64_t>;
using Lane = std::deque<const Queued*>;

GroupAndSequence KeyOf(const Queued& queued) { return {queued.group, queued.operation.sequence}; }

// For each group, the count of the member that comes first by `order`.
template <typename Order>
std::vector<int64_t> Issued(const Inspection& inspection, Order order) {
  std::vector<int64_t> counts;
  counts.reserve(inspection.groups.size());
  for (const Group& group : inspection.groups) {
    const auto first = std::ranges::min_element(group.members, order, &Member::issued);
    counts.push_back(first != group.members.end() ? first->issued : 0);
  }
  return counts;
}

// Finishes each collective that all ranks have issued alike and that has come to the front of all its lanes.
void Drain(std::vector<Lane>& lanes, const std::vector<int64_t>& issued_by_all) {
  struct Meeting {
    const Operation* first = nullptr;
    bool agreed = true;
    size_t expected = 0;
    std::vector<Lane*> arrived;
  };
  absl::flat_hash_map<GroupAndSequence, Meeting> meetings;
  std::vector<Lane*> moved;
  for (Lane& lane : lanes) {
    moved.push_back(&lane);
    for (const Queued* queued : lane) {
      Meeting& meeting = meetings[KeyOf(*queued)];
      if (meeting.expected++ == 0) meeting.first = &queued->operation;
      meeting.agreed = meeting.agreed && Match(*meeting.first, queued->operation) &&
                       queued->operation.sequence <= issued_by_all[queued->group];
    }
  }
  while (!moved.empty()) {
    Lane* lane = moved.back();
    moved.pop_back();
    if (lane->empty()) continue;
    Meeting& meeting = meetings[KeyOf(*lane->front())];
    meeting.arrived.push_back(lane);
    if (!meeting.agreed || meeting.arrived.size() != meeting.expected) continue;
    for (Lane* through : meeting.arrived) {
      through->pop_front();
      moved.push_back(through);
    }
  }
}

Operation Numbered(const Member& member, int64_t sequence) {
  const Operation* known = FindOperation(member, sequence, /*also_recent=*/true);
  return known != nullptr ? *known : Operation{.kind = CollectiveKind::kAny, .sequence = sequence};
}

}  // namespace

DeviceQueues::DeviceQueues(Inspection& inspection) : inspection_(inspection) {
  if (inspection.devices.empty()) return;
  for (const Device& device : inspection.devices) {
    State& state = states_[device.pid];
    state.device = &device;
    for (const Queued& queued : device.queue) {
      if (queued.unfinished) state.left.push_back(&queued);
    }
  }
  const RankIndex ranks(inspection.ranks);
  for (int index = 0; index < std::ssize(inspection.groups); ++index) {
    Group& group = inspection.groups[index];
    for (Member& member : group.members) {
      const int pid = ranks.PidOf(group.job, member.rank);
      if (group.on_device && states_.Has(pid)) states_[pid].groups.push_back({index, &member});
    }
  }
  for (const Thread& thread : inspection.threads) {
    if (!thread.wait) continue;
    const Resource& resource = inspection.resources[thread.wait->resource];
    const Boxed<DeviceWait>& wait = resource.on_device;
    if (!wait || resource.kind == WaitKind::kGpuDriver || !states_.Has(thread.pid)) continue;
    State& state = states_[thread.pid];
    if (resource.kind == WaitKind::kNcclDestroy) {
      state.closing = true;
      continue;
    }
    if (state.waiter == 0) state.waiter = thread.tid;
    if (wait->entering) state.entering = thread.tid;
  }
  issued_by_any_ = Issued(inspection, std::greater());
  for (auto& [pid, state] : states_) {
    if (state.entering != 0 && state.device->queue.empty()) CountEntering(state);
  }
  issued_by_all_ = Issued(inspection, std::less());
  // Kernels on different streams may run side by side. Only if that would let all finish are they taken not to.
  if (!Replay(/*by_stream=*/true)) Replay(/*by_stream=*/false);
}

// Without history, its group is taken to be one in which a peer is ahead, or else its largest.
void DeviceQueues::CountEntering(State& state) const {
  if (state.groups.empty()) return;
  const Membership likeliest = std::ranges::max(state.groups, {}, [&](const Membership& own) {
    return std::pair(issued_by_any_[own.group] > own.member->issued, inspection_.groups[own.group].ranks.size());
  });
  if (!likeliest.member->launches.empty()) ++likeliest.member->issued;
}

// Where no one keeps track of what has finished, the ranks' queues show what cannot have. False if all of it can.
bool DeviceQueues::Replay(bool by_stream) {
  std::map<std::pair<int, uint64_t>, size_t> numbers;
  std::vector<Lane> lanes;
  for (const auto& [pid, state] : states_) {
    for (const Queued& queued : state.device->queue) {
      if (queued.unfinished || queued.operation.sequence == 0) continue;
      const auto [slot, is_new] = numbers.try_emplace({pid, by_stream ? queued.stream : 0}, lanes.size());
      if (is_new) lanes.emplace_back();
      lanes[slot->second].push_back(&queued);
    }
  }
  Drain(lanes, issued_by_all_);
  bool stuck = false;
  for (const auto& [lane, number] : numbers) {
    auto& left = states_[lane.first].left;
    left.insert(left.end(), lanes[number].begin(), lanes[number].end());
    stuck = stuck || !lanes[number].empty();
  }
  for (auto& [pid, state] : states_) std::ranges::sort(state.left);
  return stuck;
}

std::optional<int> DeviceQueues::RankIn(const State& state, int group) {
  const auto found = std::ranges::find(state.groups, group, &Membership::group);
  return found != state.groups.end() ? std::optional(found->member->rank) : std::nullopt;
}

std::vector<GroupWait> DeviceQueues::Candidates(const DeviceWait& wait) const {
  const State& state = states_.Get(wait.pid);
  if (state.device == nullptr) return {};
  std::vector<GroupWait> candidates;
  const auto add = [&](int group, const Operation& operation, std::optional<Nanos> timeout = std::nullopt) {
    if (const std::optional<int> rank = RankIn(state, group)) {
      candidates.push_back({.group = group, .rank = *rank, .operation = operation, .timeout_in_ns = timeout});
    }
  };
  const Queued* head = state.left.empty() ? nullptr : state.left[0];
  for (const Queued* queued : state.left) {
    const bool launched_with_head = queued->operation.sequence == 0 && head->operation.sequence == 0;
    if (!queued->unfinished || (queued != head && !launched_with_head)) break;
    add(queued->group, queued->operation, queued->timeout_in_ns);
  }

  for (const auto& [group, member] : state.groups) {
    if (!member->completion_unknown || (head != nullptr && (head->unfinished || head->group != group))) continue;
    // The rank may have run further ahead of the slowest than its history goes back.
    const int64_t first_owed = issued_by_all_[group] + 1;
    const int64_t sequence = std::min(first_owed, head != nullptr ? head->operation.sequence : member->issued);
    if (sequence > 0) add(group, Numbered(*member, sequence));
  }
  if (head == nullptr && !state.device->queue.empty()) {
    const Queued& last = state.device->queue.back();
    std::stable_partition(candidates.begin(), candidates.end(),
                          [&](const GroupWait& other) { return other.group == last.group; });
    for (const Operation& transfer : LeadingTransfers(wait.pid)) add(last.group, transfer);
  }
  for (const auto& [group, member] : state.groups) {
    if (inspection_.groups[group].uncounted && !wait.entering) add(group, {.kind = CollectiveKind::kAny});
  }
  return candidates;
}

std::optional<GroupWait> DeviceQueues::Unrecorded(const DeviceWait& wait, CollectiveKind kind) const {
  const State& state = states_.Get(wait.pid);
  if (!state.left.empty() || state.groups.empty()) return std::nullopt;
  const Membership own = std::ranges::max(state.groups, {}, [&](const Membership& one) {
    return std::pair(inspection_.groups[one.group].name == wait.group, inspection_.groups[one.group].ranks.size());
  });
  return GroupWait{.group = own.group, .rank = own.member->rank, .operation = {.kind = kind}};
}

int DeviceQueues::AnyGroupOf(int pid) const {
  return !states_.Get(pid).groups.empty() ? states_.Get(pid).groups[0].group : -1;
}

std::optional<int> DeviceQueues::GraphsOf(const DeviceWait& wait) const {
  std::optional<int> most;
  if (!states_.Has(wait.pid)) return most;
  for (const Communicator& own : states_.Get(wait.pid).device->communicators) {
    if (wait.group.empty() || wait.group == own.group || wait.group == own.id) most = std::max(most, own.graphs);
  }
  return most;
}

bool DeviceQueues::WaitsUnexplained(int pid) const {
  return WaiterOf(pid) != 0 && EnteringThreadOf(pid) == 0 && states_.Get(pid).left.empty();
}

bool DeviceQueues::QueuedBehind(int pid, int group, int64_t sequence) const {
  const State& state = states_.Get(pid);
  if (state.left.size() < 2) return false;
  const auto is_it = [&](const Queued* queued) { return KeyOf(*queued) == GroupAndSequence(group, sequence); };
  return !is_it(state.left[0]) && std::ranges::any_of(state.left, is_it);
}

std::vector<Operation> DeviceQueues::LeadingTransfers(int pid) const {
  const State& state = states_.Get(pid);
  if (state.device == nullptr) return {};
  std::vector<Operation> transfers;
  for (const Queued* queued : state.left) {
    if (queued->operation.sequence != 0) return transfers;
    transfers.push_back(queued->operation);
  }
  const std::vector<Queued>& queue = state.device->queue;
  for (auto last = queue.rbegin(); last != queue.rend() && !last->unfinished && last->operation.sequence == 0; ++last) {
    transfers.push_back(last->operation);
  }
  return transfers;
}

int DeviceQueues::WaiterOf(int pid) const { return states_.Get(pid).waiter; }

int DeviceQueues::EnteringThreadOf(int pid) const { return states_.Get(pid).entering; }

}  // namespace torchbpf
