#include "analysis/job.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"

namespace torchbpf {
namespace {

constexpr double kComputingCores = 0.1;
constexpr double kIoBytesPerSecond = 100'000;  // Well above what logging writes.

}  // namespace

Job::Job(const LinkedLook& linked_before, const LinkedLook& linked_now, Nanos threshold)
    : now_(linked_now.look),
      shared_(linked_now.shared),
      threshold_(threshold),
      elapsed_(now_.time_ns - linked_before.look.time_ns),
      facts_(now_.threads.size()) {
  const Look& before = linked_before.look;
  const Look& now = now_;
  for (const Rank& rank : now.ranks) {
    rank_of_pid_[rank.pid] = rank.rank;
    pid_of_rank_[{rank.job, rank.rank}] = rank.pid;
  }
  rank_of_pid_.erase(0);
  for (const Device& device : now.devices) devices_[device.pid] = &device;
  for (const Process& process : now.processes) {
    processes_[process.pid] = &process;
    children_[process.parent_pid].push_back(process.pid);
  }
  for (int index = 0; index < size(); ++index) {
    by_tid_[thread(index).tid] = index;
    by_pid_[thread(index).pid].push_back(index);
  }
  absl::flat_hash_map<std::pair<int, int>, bool> unchanged;
  for (const Thread& earlier : before.threads) {
    const int index = FindThread(earlier.tid);
    if (index < 0 || thread(index).start_ns != earlier.start_ns) continue;
    Facts& facts = facts_[index];
    facts.earlier = &earlier;
    const std::optional<Wait>& wait = thread(index).wait;
    if (!wait || !earlier.wait) continue;
    const Resource& was = before.resources[earlier.wait->resource];
    const Resource& is = now.resources[wait->resource];
    const int shared_before = linked_before.shared[earlier.wait->resource];
    const int shared_now = ResourceOf(index);
    const auto [slot, is_new] = unchanged.try_emplace({shared_before, shared_now});
    if (is_new) {
      slot->second = before.resources[shared_before].parties == PartiesOf(index) &&
                     was.in_group.has_value() == is.in_group.has_value() &&
                     (!is.in_group || linked_before.standings.at(shared_before) == linked_now.standings.at(shared_now));
    }
    facts.seen_twice = was.key == is.key;
    facts.confirmed = facts.seen_twice && slot->second && earlier.wait->first_seen_ns == wait->first_seen_ns;
    if (facts.confirmed && is.in_group) facts.standing = &linked_now.standings.at(shared_now);
  }
}

std::string Job::HostOf(int pid) const {
  if (const Origins::Source* source = now_.SourceOf(pid)) return source->host;
  const Process* process = FindProcess(pid);
  return process != nullptr ? process->host : "";
}

std::string Job::OnHost(int pid) const {
  return pid != 0 && now_.origins && now_.origins->hosts.size() > 1 ? " on " + HostOf(pid) : "";
}

std::optional<int> Job::RankOf(int pid) const {
  const auto found = rank_of_pid_.find(pid);
  return found != rank_of_pid_.end() ? std::optional(found->second) : std::nullopt;
}

int Job::PidOfRank(const std::string& job, int rank) const {
  const auto found = pid_of_rank_.find({job, rank});
  return found != pid_of_rank_.end() ? found->second : 0;
}

const Process* Job::FindProcess(int pid) const {
  const auto found = processes_.find(pid);
  return found != processes_.end() ? found->second : nullptr;
}

const Device* Job::FindDevice(int pid) const {
  const auto found = devices_.find(pid);
  return found != devices_.end() ? found->second : nullptr;
}

int Job::FindThread(int tid) const {
  const auto found = by_tid_.find(tid);
  return found != by_tid_.end() ? found->second : -1;
}

const Resource* Job::Awaited(int index) const {
  const std::optional<Wait>& wait = thread(index).wait;
  return wait ? &now_.resources[wait->resource] : nullptr;
}

Nanos Job::Waited(int index) const {
  if (!Confirmed(index)) return 0;
  const Nanos age = thread(index).wait->age_ns;
  return std::min(age, Awaited(index)->unchanged_ns.value_or(age));
}

Nanos Job::InTask(int index) const {
  const std::optional<Task>& task = thread(index).task;
  const Thread* earlier = facts_[index].earlier;
  return task && earlier != nullptr && earlier->task && earlier->task->first_seen_ns == task->first_seen_ns
             ? task->age_ns
             : 0;
}

const std::vector<int>& Job::ThreadsOf(int pid) const {
  static const std::vector<int> kNone;
  const auto found = by_pid_.find(pid);
  return found != by_pid_.end() ? found->second : kNone;
}

std::vector<int> Job::AgentsOf(int pid) const {
  std::vector<int> agents = ThreadsOf(pid);
  std::erase_if(agents, [&](int index) {
    const Thread& agent = thread(index);
    return agent.helper && !agent.task && !(agent.wait && agent.wait->must_end);
  });
  return agents;
}

int Job::Principal(int index) const {
  const Resource* resource = Awaited(index);
  const bool relays = resource != nullptr && resource->on_device && resource->on_device->relays;
  return relays && FindThread(thread(index).pid) >= 0 ? FindThread(thread(index).pid) : index;
}

Activity Job::ActivityOf(int index) const {
  std::vector<int> threads = {index};
  std::vector<int> pids = {thread(index).pid};
  absl::flat_hash_set<int> seen = {thread(index).pid};
  for (size_t i = 0; i < pids.size(); ++i) {
    const auto children = children_.find(pids[i]);
    for (const int child : children != children_.end() ? children->second : std::vector<int>()) {
      if (!seen.insert(child).second) continue;
      pids.push_back(child);
      std::ranges::copy(ThreadsOf(child), std::back_inserter(threads));
    }
  }
  double cpu = 0;
  double bytes = 0;
  bool in_io = false;
  for (const int member : threads) {
    const Thread& is = thread(member);
    const Thread* was = facts_[member].earlier;
    const bool spins = Awaited(member) != nullptr && Awaited(member)->on_device;
    cpu += spins ? 0 : static_cast<double>(is.cpu_ns - (was != nullptr ? was->cpu_ns : 0));
    bytes += static_cast<double>(is.io_bytes) - static_cast<double>(was != nullptr ? was->io_bytes : 0);
    in_io = in_io || is.state == ThreadState::kUninterruptible;
  }
  const Origins::Source* source = now_.SourceOf(thread(index).tid);
  const auto elapsed = static_cast<double>(std::max<Nanos>(source != nullptr ? source->elapsed_ns : elapsed_, 1));
  if (in_io || bytes * kSecond / elapsed >= kIoBytesPerSecond) return Activity::kIo;
  return cpu / elapsed >= kComputingCores ? Activity::kComputing : Activity::kIdle;
}

}  // namespace torchbpf
