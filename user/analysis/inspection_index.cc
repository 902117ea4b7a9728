#include "analysis/inspection_index.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "analysis/advice.h"
#include "base/data_rate.h"

namespace torchbpf {
namespace {

constexpr double kComputingCores = 0.1;

struct WorldCounts {
  int groups = 0;
  uint64_t collectives = 0;
};

// By the name of each world.
absl::flat_hash_map<absl::string_view, WorldCounts> IssuedIn(const Inspection& inspection) {
  absl::flat_hash_map<absl::string_view, WorldCounts> worlds;
  for (const Group& group : inspection.groups) {
    WorldCounts& issued = worlds[group.job.name()];
    ++issued.groups;
    for (const Member& member : group.members) issued.collectives += member.issued;
  }
  return worlds;
}

}  // namespace

InspectionIndex::InspectionIndex(const LinkedInspection& linked_before, const LinkedInspection& linked_now,
                                 Nanos threshold)
    : before_(linked_before.inspection),
      now_(linked_now.inspection),
      shared_(linked_now.shared),
      threshold_(threshold),
      elapsed_(now_.time_ns - linked_before.inspection.time_ns),
      facts_(now_.threads.size()),
      ranks_(now_.ranks) {
  IndexRanks();
  for (const Device& device : now_.devices) devices_[device.pid] = &device;
  for (const Process& process : now_.processes) {
    processes_[process.pid] = &process;
    children_[process.parent_pid].push_back(process.pid);
  }
  for (int index = 0; index < size(); ++index) {
    by_tid_[thread(index).tid] = index;
    by_pid_[thread(index).pid].push_back(index);
  }
  CompareWaits(linked_before, linked_now);
  for (int index = 0; index < size(); ++index) {
    if (thread(index).wait) facts_[index].meaning = ClassifyWait(*this, index);
  }
}

void InspectionIndex::IndexRanks() {
  auto issued_before = IssuedIn(before_);
  auto issued_now = IssuedIn(now_);
  for (const Rank& rank : now_.ranks) {
    if (!rank.secondary && rank.pid != 0) rank_of_pid_[rank.pid] = rank.rank;
    const WorldCounts was = issued_before[rank.job.name()];
    const WorldCounts is = issued_now[rank.job.name()];
    if (is.groups == was.groups && is.collectives > was.collectives) in_moving_world_.insert(rank.pid);
  }
  if (std::ranges::none_of(now_.ranks, &Rank::secondary)) return;
  absl::flat_hash_set<int> taken;
  for (const auto& [pid, rank] : rank_of_pid_) {
    if (!taken.insert(*rank).second) shared_ranks_.insert(*rank);
  }
}

void InspectionIndex::CompareWaits(const LinkedInspection& linked_before, const LinkedInspection& linked_now) {
  absl::flat_hash_map<std::pair<int, int>, bool> unchanged;
  for (const Thread& earlier : before_.threads) {
    const int index = FindThread(earlier.tid);
    if (index < 0 || thread(index).start_ns != earlier.start_ns) continue;
    Facts& facts = facts_[index];
    facts.earlier = &earlier;
    const std::optional<Wait>& wait = thread(index).wait;
    if (!wait || !earlier.wait) continue;
    const Resource& was = before_.resources[earlier.wait->resource];
    const Resource& is = now_.resources[wait->resource];
    const int shared_before = linked_before.shared[earlier.wait->resource];
    const int shared_now = ResourceOf(index);
    const auto [slot, is_new] = unchanged.try_emplace({shared_before, shared_now});
    if (is_new) {
      slot->second = before_.resources[shared_before].parties == PartiesOf(index) &&
                     was.in_group.has_value() == is.in_group.has_value() &&
                     (!is.in_group || linked_before.statuses.at(shared_before) == linked_now.statuses.at(shared_now));
    }
    facts.seen_twice = was.key == is.key;
    facts.confirmed = facts.seen_twice && slot->second && earlier.wait->first_seen_ns == wait->first_seen_ns;
    if (facts.confirmed && is.in_group) facts.status = &linked_now.statuses.at(shared_now);
  }
}

SharedString InspectionIndex::HostOf(int pid) const {
  if (const Origins::Source* source = now_.SourceOf(pid)) return source->host;
  const Process* process = FindProcess(pid);
  return process != nullptr ? process->host : "";
}

std::string InspectionIndex::OnHost(int pid) const {
  return pid != 0 && now_.origins && now_.origins->hosts.size() > 1 ? " on " + HostOf(pid).str() : "";
}

int InspectionIndex::FindThread(int tid) const {
  const int* found = by_tid_.Find(tid);
  return found != nullptr ? *found : -1;
}

const Resource* InspectionIndex::Awaited(int index) const {
  const std::optional<Wait>& wait = thread(index).wait;
  return wait ? &now_.resources[wait->resource] : nullptr;
}

std::vector<int> InspectionIndex::ThreadsWhere(const std::function<bool(int index)>& test) const {
  std::vector<int> threads;
  for (int index = 0; index < size(); ++index) {
    if (test(index)) threads.push_back(index);
  }
  return threads;
}

bool InspectionIndex::AwaitsOutside(int index) const {
  return std::ranges::count(PartiesOf(index), Party::Kind::kOutside, &Party::kind) > 0;
}

bool InspectionIndex::RunsUserCode(int index) const {
  return thread(index).stack && std::ranges::any_of(*thread(index).stack, &Frame::user);
}

Nanos InspectionIndex::AgeOfWait(int index) const {
  const Nanos age = thread(index).wait->age_ns;
  return std::min(age, Awaited(index)->unchanged_ns.value_or(age));
}

Nanos InspectionIndex::InTask(int index) const {
  const Boxed<Task>& task = thread(index).task;
  const Thread* earlier = facts_[index].earlier;
  return task && earlier != nullptr && earlier->task && earlier->task->first_seen_ns == task->first_seen_ns
             ? task->age_ns
             : 0;
}

bool InspectionIndex::FromDump(int index) const {
  const Process* process = FindProcess(thread(index).pid);
  return process != nullptr && process->from_dump;
}

Nanos InspectionIndex::Quiet(int index) const {
  const Nanos quiet = thread(index).quiet_ns.value_or(0);
  return thread(index).result ? std::min(quiet, thread(index).result->age_ns) : quiet;
}

// An interpreter that frees its objects is in none of the user's code, and shows no sign but that it runs.
Advice InspectionIndex::ResultOf(int index) const {
  const Thread& one = thread(index);
  if (IsShuttingDown(one) && one.busy && !RunsUserCode(index)) return {"interpreter_exits"};
  return one.result && one.result->age_ns < threshold_ ? one.result->what : Advice();
}

bool InspectionIndex::Moves(int index) const {
  return (thread(index).moved && Quiet(index) < threshold_) || !ResultOf(index).empty();
}

bool InspectionIndex::IsTimer(int index) const {
  return !IsMain(index) && !thread(index).busy && WakeupOf(index) != Wakeup::kNever && !AwaitsAnswer(index) &&
         Awaited(index)->kind.IsOneOf({WaitKind::kSleep, WaitKind::kFilePoll, WaitKind::kEvent, WaitKind::kCondition,
                                       WaitKind::kFutex, WaitKind::kPoll});
}

bool InspectionIndex::CouldSurprise(int pid) const {
  const Process* process = FindProcess(pid);
  // A server's handlers are on no stack until a request comes.
  if (process != nullptr && process->listening) return true;
  return std::ranges::any_of(ThreadsOf(pid), [&](int index) {
    const Thread& one = thread(index);
    if (!one.library_thread) {
      return !IsTimer(index) &&
             (one.wait ? WakeupOf(index) != Wakeup::kPoll && !IsLasting(Quiet(index)) : one.busy || Moves(index));
    }
    return one.busy && one.stack && std::ranges::any_of(*one.stack, &Frame::python) && !one.wait;
  });
}

bool InspectionIndex::DescendsFrom(int pid, int ancestor) const {
  constexpr int kMaxGenerations = 64;  // A damaged snapshot can have a cycle of parents.
  const Process* process = FindProcess(pid);
  for (int i = 0; i < kMaxGenerations && process != nullptr; ++i, process = FindProcess(process->parent_pid)) {
    if (process->parent_pid == ancestor) return true;
  }
  return false;
}

std::vector<int> InspectionIndex::WorkingThreadsOf(int pid) const {
  std::vector<int> working(ThreadsOf(pid).begin(), ThreadsOf(pid).end());
  std::erase_if(working, [&](int index) {
    const Thread& member = thread(index);
    return member.library_thread && !member.task && (!AwaitsAnswer(index) || IsIdle(index));
  });
  return working;
}

int InspectionIndex::OnBehalfOf(int index) const {
  const Resource* resource = Awaited(index);
  const bool relays = resource != nullptr && resource->on_device && resource->on_device->relays;
  return relays && FindThread(thread(index).pid) >= 0 ? FindThread(thread(index).pid) : index;
}

Activity InspectionIndex::ActivityOf(int index) const {
  std::vector<int> threads = {index};
  std::vector<int> pids = {thread(index).pid};
  absl::flat_hash_set<int> seen = {thread(index).pid};
  for (size_t i = 0; i < pids.size(); ++i) {
    for (const int child : ChildrenOf(pids[i])) {
      if (!seen.insert(child).second) continue;
      pids.push_back(child);
      std::ranges::copy(ThreadsOf(child), std::back_inserter(threads));
    }
  }
  double cpu = 0;
  uint64_t bytes = 0;
  bool in_io = false;
  bool wants_cpu = false;
  for (const int member : threads) {
    const Thread& is = thread(member);
    const Thread* was = facts_[member].earlier;
    const Resource* awaited = Awaited(member);
    const bool spins = awaited != nullptr && (awaited->on_device || awaited->in_group ||
                                              awaited->kind.IsOneOf({WaitKind::kSharedMemory, WaitKind::kBarrier}));
    cpu += spins ? 0 : static_cast<double>(is.cpu_ns - (was != nullptr ? was->cpu_ns : 0));
    bytes += is.io_bytes - (was != nullptr ? std::min(was->io_bytes, is.io_bytes) : 0);
    // Under a CPU limit, a thread that never sleeps may still get little time.
    wants_cpu = wants_cpu || (!is.wait && is.state == ThreadState::kRunning && was != nullptr &&
                              was->state == ThreadState::kRunning && !is.library_thread);
    in_io = in_io || is.state == ThreadState::kUninterruptible;
  }
  const Origins::Source* source = now_.SourceOf(thread(index).tid);
  const Nanos elapsed = std::max<Nanos>(source != nullptr ? source->elapsed_ns : elapsed_, 1);
  if (in_io || IsFasterThanALog(bytes, elapsed)) return Activity::kIo;
  return wants_cpu || cpu / static_cast<double>(elapsed) >= kComputingCores ? Activity::kComputing : Activity::kIdle;
}

}  // namespace torchbpf
