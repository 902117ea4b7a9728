#include "runtimes/gloo/group_tracker.h"

#include <algorithm>
#include <cstring>

#include "absl/strings/strip.h"
#include "base/text.h"
#include "runtimes/c10d/flight_recorder.h"
#include "runtimes/gloo/probe_record.h"
#include "runtimes/gloo/transport.h"
#include "runtimes/gloo/works.h"

namespace torchbpf::gloo {
namespace {

constexpr size_t kMaxRecent = 16;
constexpr Nanos kAtRest = 100 * kMillisecond;
constexpr Nanos kLongRest = 5 * kSecond;  // Those who wait for such a rank may be on other hosts.
constexpr size_t kMaxQueuedDescribed = 64;

bool RunsCallback(const ThreadView& worker) {
  return !worker.script.empty() || worker.FindFrame("c10d::ProcessGroupGloo::AsyncWork::finishWorkGloo") != nullptr ||
         worker.FindFrame("c10::ivalue::Future::markCompleted") != nullptr;
}

// From the outermost function of the Gloo library proper. Empty if there is none.
OpenEnum<CollectiveKind> AlgorithmOf(const ThreadView& worker) {
  for (auto frame = worker.native.frames.rbegin(); frame != worker.native.frames.rend(); ++frame) {
    absl::string_view name = frame->function();
    if (!absl::ConsumePrefix(&name, "gloo::")) continue;
    name = absl::StripPrefix(name, "(anonymous namespace)::");
    if (absl::StrContains(name, "::")) return OpenEnum<CollectiveKind>::FromName("a collective");
    // Gloo's names are ours but for the underscore, and it has algorithms that we have no name for.
    return OpenEnum<CollectiveKind>::FromName(absl::StartsWith(name, "all") ? absl::StrCat("all_", name.substr(3))
                                                                            : std::string(name));
  }
  return {};
}

// Those that the transport could not number get the latest numbers that are left, the longest asleep first.
bool NumberTheRest(std::vector<Pending>& running, int64_t last) {
  std::ranges::sort(running, {}, [](const Pending& pending) { return pending.worker->facts.asleep_ns; });
  int guessed = 0;
  for (Pending& pending : running) {
    if (pending.operation.sequence != 0) continue;
    while (std::ranges::count(running, last, [](const Pending& other) { return other.operation.sequence; }) > 0) --last;
    pending.operation.sequence = std::max<int64_t>(last, 1);
    ++guessed;
  }
  std::ranges::sort(running, {}, [](const Pending& pending) { return pending.operation.sequence; });
  return guessed < 2;
}

// The ranks that owe a collective have none of their own to wait in.
struct JobWaits {
  bool any = false;  // At the last inspection, some rank rested in a collective.
};

}  // namespace

const LocalGroup* GroupTracker::GroupOfContext(Address context) const {
  for (const auto& [address, known] : known_) {
    if (std::ranges::count(known.object.contexts, context) > 0) return known.local;
  }
  return nullptr;
}

// Returns the workers whose group cannot be read.
std::vector<const ThreadView*> GroupTracker::FindGroups(const JobView& job, const ProcessView& process, Rtti& rtti) {
  std::set<Address> claimed;
  std::erase_if(known_, [&](const auto& entry) {
    const std::vector<Address>& workers = entry.second.object.workers;
    const bool alive =
        std::ranges::all_of(workers, [&](Address worker) { return process.ThreadByPthread(worker) != nullptr; }) &&
        process.ThreadByPthread(workers[0])->tid() == entry.second.first_worker_tid;
    if (alive) claimed.insert(workers.begin(), workers.end());
    return !alive;
  });
  std::vector<const ThreadView*> unread;
  for (const auto& [tid, thread] : process.threads) {
    if (claimed.contains(thread.pthread()) || WorkerFrame(thread) == nullptr) continue;
    const std::optional<GroupObject> group = job.stacks_only ? std::nullopt : GroupOfWorker(thread, rtti);
    const auto started = [&](Address worker) { return process.ThreadByPthread(worker) != nullptr; };
    if (group && std::ranges::all_of(group->workers, started)) {
      claimed.insert(group->workers.begin(), group->workers.end());
      known_[group->address] = {*group, process.ThreadByPthread(group->workers[0])->tid()};
    } else if (!group && thread.state() != ThreadState::kRunning) {
      unread.push_back(&thread);
    }
  }
  return unread;
}

void GroupTracker::AddHistory(const ProcessView& process, Rtti& rtti) {
  for (const ProbeRecord& sent : std::exchange(process.inboxes[kEnqueueProbe.name].records, {})) {
    const auto record = sent.As<collective_record>();
    const auto found = known_.find(record.group);
    if (found == known_.end()) continue;
    Known& known = found->second;
    uint32_t issued = 0;
    std::memcpy(&issued, reinterpret_cast<const char*>(record.group_words) + (known.object.counter - record.group),
                sizeof issued);
    if (known.recent.size() == kMaxRecent) known.recent.pop_front();
    known.recent.push_back(DescribeWork(rtti.TypeWithVtable(record.work_vtable),
                                        {std::begin(record.tensor_words), std::end(record.tensor_words)}));
    known.recent.back().sequence = issued;
    known.issuer_tid = sent.tid;
  }
}

void GroupTracker::AddGroup(const JobView& job, const ProcessView& process, Rtti& rtti, Known& known,
                            std::list<LocalGroup>& groups) {
  const GroupObject& object = known.object;
  Memory& memory = *process.memory;
  std::optional<Backlog> backlog = ReadBacklog(memory, object);
  if (!backlog) {  // Its queue was changing.
    memory.Refresh();
    backlog = ReadBacklog(memory, object).value_or(Backlog{memory.Read<uint32_t>(object.counter).value_or(0)});
  }
  LocalGroup& group = groups.emplace_back(LocalGroup{.name = object.name,
                                                     .backend = "gloo",
                                                     .store = object.store,
                                                     .rank = object.rank,
                                                     .size = object.size,
                                                     .meshed = true,
                                                     .member = {.issued = backlog->issued,
                                                                .issuer_tid = known.issuer_tid,
                                                                .recent = {known.recent.begin(), known.recent.end()}}});
  group.standalone = object.standalone;
  known.local = &group;

  const int64_t last_started = backlog->issued - std::ssize(backlog->queued);
  std::vector<Pending> pending;
  for (size_t i = 0; i < backlog->running.size(); ++i) {
    const Address work = backlog->running[i];
    if (work == 0) continue;
    const ThreadView& worker = *process.ThreadByPthread(object.workers[i]);
    const Transfer transfer = TransferOf(worker, rtti, job).value_or(Transfer{});
    pending.push_back({&group, ReadWork(memory, rtti, work, object.size), work, &worker, RunsCallback(worker),
                       transfer.timeout_in_ns});
    // A collective's tag is the number of those that were issued before it.
    if (transfer.tag && *transfer.tag < last_started) pending.back().operation.sequence = int64_t{*transfer.tag} + 1;
  }
  group.exact = NumberTheRest(pending, last_started);
  for (size_t i = 0; i < std::min(backlog->queued.size(), kMaxQueuedDescribed) && last_started >= 0; ++i) {
    pending.push_back({&group, ReadWork(memory, rtti, backlog->queued[i], object.size), backlog->queued[i]});
    pending.back().operation.sequence = last_started + 1 + static_cast<int64_t>(i);
  }
  for (Pending& entry : pending) {
    if (!entry.in_callback) group.member.pending.push_back(entry.operation);
    pending_.push_back(std::move(entry));
  }
  AddRecorded(job, process, known, group);
}

// It is read once the group rests, where the probes have seen nothing. Its older part and its tracebacks wait until
// ranks are stuck.
void GroupTracker::AddRecorded(const JobView& job, const ProcessView& process, Known& known, LocalGroup& group) {
  LocalMember& member = group.member;
  const bool seen_before = std::exchange(known.issued, member.issued) == member.issued;
  if (!seen_before) {
    known.recorded.reset();
    known.stuck = false;
  }
  const auto asleep = [&](Address worker) { return process.ThreadByPthread(worker)->facts.asleep_ns; };
  const Nanos rest = asleep(std::ranges::min(known.object.workers, {}, asleep));
  if (seen_before && rest >= kAtRest) {
    known.stuck = known.stuck || !member.pending.empty() || job.states.Get<JobWaits>().any || rest >= kLongRest;
  }
  if (!known.stuck && (!known.recent.empty() || rest < kAtRest)) return;
  if (!known.recorded) {
    known.recorded = LineUp(process.State<FlightRecorder>().Read(process, "gloo", /*whole=*/true), group);
  }
  const std::vector<Operation>& operations = known.recorded->operations;
  if (operations.empty()) return;
  // What the probes have seen is surer than a record whose numbers are not the group's own.
  if (known.recent.empty() || known.recorded->drift == 0) {
    const size_t count = known.stuck ? operations.size() : std::min(operations.size(), kMaxRecent);
    member.recent.assign(operations.end() - static_cast<ptrdiff_t>(count), operations.end());
  }
  if (known.recent.empty()) member.drift = known.recorded->drift;
  if (!known.stuck) return;
  member.origins = known.recorded->origins;
  for (Operation& pending : member.pending) {
    const auto recorded = std::ranges::find(operations, pending.sequence, &Operation::sequence);
    if (recorded != operations.end()) pending.called = recorded->called;
  }
}

// All that stacks tell is whether a rank is in some collective, and of which kind. That is put as one group of the
// whole world, which has issued one operation or none.
void GroupTracker::AddFromStacks(const JobView& job, const ProcessView& process,
                                 const std::vector<const ThreadView*>& workers, std::list<LocalGroup>& groups) {
  job.AddGap({GapCode::kUnknownGlooLayout,
              "this build of PyTorch keeps its process groups in a way that torchbpf does not know, so "
              "collectives are inferred from stacks",
              process.pid()});
  LocalGroup& group = groups.emplace_back(
      LocalGroup{.name = "0", .backend = "gloo", .meshed = true, .from_launcher = true, .exact = false});
  const ThreadView* oldest = nullptr;
  for (const ThreadView* worker : workers) {
    if (!AlgorithmOf(*worker).empty() && (oldest == nullptr || worker->facts.asleep_ns > oldest->facts.asleep_ns)) {
      oldest = worker;
    }
  }
  if (oldest == nullptr) return;
  group.member = {.issued = 1, .pending = {{.kind = AlgorithmOf(*oldest), .sequence = 1}}};
  pending_.push_back({&group, group.member.pending[0], 0, oldest});
}

void GroupTracker::Update(const JobView& job, const ProcessView& process, std::list<LocalGroup>& groups) {
  Rtti rtti(*process.memory);
  pending_.clear();
  const std::vector<const ThreadView*> unread = FindGroups(job, process, rtti);
  AddHistory(process, rtti);
  // A group that was destroyed can live on beside a new one of the same name. The first view of a name counts.
  std::vector<Known*> newest_first;
  for (auto& [address, known] : known_) newest_first.push_back(&known);
  std::ranges::sort(newest_first, std::greater(), &Known::first_worker_tid);
  for (Known* known : newest_first) AddGroup(job, process, rtti, *known, groups);
  if (known_.empty() && !unread.empty()) AddFromStacks(job, process, unread, groups);
}

Trackers ReadGloo(const JobView& job, LocalGroups& groups) {
  Trackers trackers;
  bool any_waits = false;
  for (const auto& [pid, process] : job.processes) {
    if (!process.readable()) continue;
    auto& tracker = process.State<GroupTracker>();
    tracker.Update(job, process, groups[process]);
    trackers[process] = &tracker;
    any_waits = any_waits || std::ranges::any_of(tracker.pending(), [](const Pending& pending) {
                  return pending.worker != nullptr && pending.worker->facts.asleep_ns >= kAtRest;
                });
  }
  job.states.Get<JobWaits>().any = any_waits;
  return trackers;
}

}  // namespace torchbpf::gloo
