#include "capture/wait_tracker.h"

#include <algorithm>
#include <limits>

#include "runtimes/retried_locks.h"

namespace torchbpf {
namespace {

constexpr int kMaxInspectionsMissed = 2;
constexpr Nanos kInstant = 2 * kMillisecond;
constexpr Nanos kForever = std::numeric_limits<Nanos>::max() / 4;

// How long no one who could take or release the resource has run, and so how long it cannot have changed hands.
class Stillness {
 public:
  explicit Stillness(const Inspection& inspection) : inspection_(inspection) {
    for (const Thread& thread : inspection.threads) {
      by_tid_[thread.tid] = &thread;
      if (!(thread.library_thread && thread.wait && thread.wait->idle)) by_pid_[thread.pid].push_back(&thread);
      if (thread.wait) waiter_pids_[thread.wait->resource].insert(thread.pid);
    }
  }

  Nanos Of(int resource) {
    Nanos still = kForever;
    std::set<int> pids;
    const std::vector<Party>& parties = inspection_.resources[resource].parties;
    for (const Party& party : parties) {
      if (party.kind == Party::Kind::kProcess) pids.insert(party.pid);
      if (party.kind == Party::Kind::kThread && by_tid_.contains(party.tid)) {
        still = std::min(still, by_tid_[party.tid]->asleep_ns);
      }
    }
    for (const int pid : parties.empty() ? waiter_pids_[resource] : pids) {
      for (const Thread* thread : by_pid_[pid]) {
        still = std::min(still, thread->asleep_ns);
      }
    }
    return still;
  }

 private:
  const Inspection& inspection_;
  absl::flat_hash_map<int, const Thread*> by_tid_;
  absl::flat_hash_map<int, std::vector<const Thread*>> by_pid_;
  absl::flat_hash_map<int, std::set<int>> waiter_pids_;
};

}  // namespace

void WaitTracker::TrackWait(SeenThread& seen, const ThreadPast& past, Nanos now, ThreadPast& present) {
  const ThreadView& view = *seen.view;
  const Nanos asleep = view.facts.asleep_ns;
  const Nanos elapsed = now - last_inspection_ns_;
  const auto same_resource = [&] {
    return seen.wait && past.wait && seen.wait->resource.key == past.wait->resource.key;
  };
  // A wait in a group points into the inspection that it was seen in, so it cannot be carried into another.
  const auto has_ended = [&](const Party& party) {
    return party.kind == Party::Kind::kThread && !live_.contains(party.tid);
  };
  const bool can_carry =
      past.wait && !past.wait->resource.in_group && std::ranges::none_of(past.wait->resource.parties, has_ended);
  const bool can_resume = past.wait && past.wait->until_changed && (past.wait->moves || past.place == view.place);

  // A thread that wakes often is now and then caught between two sleeps of the same wait, where it needs the GIL.
  const bool at_gil = seen.wait && seen.wait->resource.kind == WaitKind::kGil;
  const bool between_sleeps =
      (view.state() == ThreadState::kRunning || at_gil || (view.blocked() && asleep < kInstant)) &&
      (present.cpu_ns - past.cpu_ns) * 10 < elapsed;
  // One inspection alone may have read a holder that was changing, so only a wait that two have shown is carried over.
  const bool established = past.episode.first_seen_ns < last_inspection_ns_;
  if (!same_resource() && can_carry && can_resume && between_sleeps && established &&
      past.inspections_missed < kMaxInspectionsMissed) {
    seen.wait = past.wait;
    present.inspections_missed = past.inspections_missed + 1;
  }

  const bool goes_on =
      same_resource() && (!view.ran || (can_resume && seen.wait->until_changed == past.wait->until_changed));
  // A timed waiter that leaves may just have given up.
  if (past.wait && !goes_on && (!past.wait->timed || (same_resource() && can_resume))) {
    served_.insert(past.wait->resource.key);
  }
  // The GIL comes to any thread that wakes, and a sleep ends by itself.
  if (past.wait && !goes_on &&
      !past.wait->resource.kind.IsOneOf({WaitKind::kGil, WaitKind::kSleep, WaitKind::kEventLoop})) {
    const bool counted = same_resource() && can_resume && past.wait->polls && !past.wait->moves;
    // A poll for a lock file ends when it gets the lock.
    const bool answered = past.wait->must_end || past.wait->request || past.wait->ages_only_when_traced;
    present.served = counted || (!past.wait->polls && (!past.wait->timed || answered));
    present.served =
        view.ran && (view.runs_on != 0 || (present.served && !(past.wait->timed && past.wait->needs_tracing)));
  }
  if (!seen.wait) return;
  if (goes_on && seen.wait->flows) present.served = seen.wait->handover_token != past.wait->handover_token;
  const Nanos aged = seen.wait->ages_only_when_traced ? 0 : elapsed;
  present.episode = {.must_end = seen.wait->must_end,
                     .timed = seen.wait->timed,
                     .idle = seen.wait->idle,
                     .first_seen_ns = goes_on ? past.episode.first_seen_ns : now,
                     .age_ns = std::max({asleep, seen.wait->age_ns, goes_on ? past.episode.age_ns + aged : 0}),
                     .request = seen.wait->request,
                     .polls = seen.wait->polls};
  ApplyOutlook(seen.wait->resource.kind.row().outlook, present.episode);
  present.wait = seen.wait;
}

void WaitTracker::TrackTask(SeenThread& seen, const ThreadPast& past, Nanos now, ThreadPast& present) const {
  if (!seen.task) return;
  Task& task = seen.task->task;
  const bool goes_on = past.task && past.task->task.kind == task.kind &&
                       (!seen.view->ran || past.task->until_changed == seen.task->until_changed);
  task.first_seen_ns = goes_on ? past.task->task.first_seen_ns : now;
  task.age_ns = std::max(seen.view->facts.asleep_ns, goes_on ? past.task->task.age_ns + now - last_inspection_ns_ : 0);
  present.task = seen.task;
}

// Releasing a lock wakes one waiter, and the others sleep on. So a waiter's age says nothing about the lock's.
void WaitTracker::TrackResources(const std::map<int, uint64_t>& tokens, Inspection& inspection) {
  absl::flat_hash_map<std::string, ResourcePast> resources;
  Stillness stillness(inspection);
  for (const auto& [index, token] : tokens) {
    Resource& resource = inspection.resources[index];
    ResourcePast present{.token = token};
    Nanos unchanged = 0;
    const auto found = resources_.find(resource.key);
    if (found != resources_.end() && found->second.token == token && !served_.contains(resource.key)) {
      const ResourcePast& past = found->second;
      // The frames of a running holder cannot always be read.
      if (resource.parties.empty() && past.holder_seen_twice &&
          past.inspections_without_holder < kMaxInspectionsMissed) {
        resource = past.resource;
        present.inspections_without_holder = past.inspections_without_holder + 1;
      }
      const bool same_holders =
          resource.parties == past.resource.parties || resource.parties.empty() || past.resource.parties.empty();
      present.holder_seen_twice = !resource.parties.empty() && resource.parties == past.resource.parties;
      if (same_holders) {
        unchanged =
            std::min(kForever, past.resource.unchanged_ns.value_or(0) + inspection.time_ns - last_inspection_ns_);
      }
    }
    resource.unchanged_ns = std::max(unchanged, stillness.Of(index));
    present.resource = resource;
    resources[resource.key] = std::move(present);
  }
  resources_ = std::move(resources);
}

// A launcher has slept all along, but its job has not stood still for that long when the last of its children ends.
// One that polls for them only sleeps, as any other loop does, so there a child counts only if it was seen to move.
absl::flat_hash_map<int, Nanos> WaitTracker::LastMovesOfEndedChildren() const {
  absl::flat_hash_map<int, Nanos> by_parent;
  for (const auto& [tid, child] : threads_) {
    const auto parent = live_.contains(tid) ? threads_.end() : threads_.find(child.parent_pid);
    if (parent == threads_.end()) continue;
    const std::optional<SeenWait>& wait = parent->second.wait;
    const bool awaited =
        wait && !wait->request && wait->resource.kind.IsOneOf({WaitKind::kChild, WaitKind::kPoll, WaitKind::kPipeRead});
    const bool polled = (!wait || wait->resource.kind == WaitKind::kSleep) && child.progress.moved();
    if (awaited || polled) by_parent[parent->first] = std::max(by_parent[parent->first], child.progress.quiet_since());
  }
  return by_parent;
}

void WaitTracker::Track(std::vector<SeenThread> seen, Inspection& inspection) {
  absl::flat_hash_map<int, ThreadPast> threads;
  absl::flat_hash_map<std::string, int> indices;
  std::map<int, uint64_t> tokens;
  served_.clear();
  live_.clear();
  for (const SeenThread& entry : seen) live_.insert(entry.view->tid());
  const absl::flat_hash_map<int, Nanos> children_moved = LastMovesOfEndedChildren();
  for (SeenThread& entry : seen) {
    const ThreadView& view = *entry.view;
    const ThreadFacts& facts = view.facts;
    ThreadPast present{facts.start_ns, facts.cpu_ns, view.place};
    ThreadPast past;
    if (auto node = threads_.extract(view.tid()); node && node.mapped().start_ns == present.start_ns) {
      past = std::move(node.mapped());
    }
    TrackWait(entry, past, inspection.time_ns, present);
    TrackTask(entry, past, inspection.time_ns, present);

    Thread& thread = inspection.threads.emplace_back(Thread{.pid = view.process->pid(),
                                                            .tid = view.tid(),
                                                            .start_ns = present.start_ns,
                                                            .name = view.name,
                                                            .state = view.state(),
                                                            .asleep_ns = facts.asleep_ns,
                                                            .in_place_ns = inspection.time_ns - view.in_place_since,
                                                            .cpu_ns = present.cpu_ns,
                                                            .io_bytes = facts.io_bytes,
                                                            .library_thread = view.library_thread,
                                                            .stack = view.stack,
                                                            .whole_stack = view.native.complete,
                                                            .short_name = view.short_name,
                                                            .runs_on = view.runs_on});
    thread.provides = std::move(entry.provides);
    if (entry.task) thread.task = entry.task->task;
    if (entry.wait) {
      const auto [slot, is_new] = indices.try_emplace(entry.wait->resource.key, inspection.resources.size());
      if (is_new) inspection.resources.emplace_back();
      // What this inspection has read comes before what was carried over from the last.
      if (is_new || (present.inspections_missed == 0 && !entry.wait->resource.parties.empty())) {
        inspection.resources[slot->second] = std::move(entry.wait->resource);
        if (entry.wait->handover_token) tokens[slot->second] = *entry.wait->handover_token;
      }
      thread.wait = present.episode;
      thread.wait->resource = slot->second;
    }
    present.progress = std::move(past.progress);
    const bool in_same_loop = present.wait && present.wait->moves && present.episode.first_seen_ns < inspection.time_ns;
    if (RetriedLockChangedHands(view, entry.wait)) present.served = true;
    if (view.tid() == facts.pid) present.parent_pid = facts.parent_pid;
    if (children_moved.contains(view.tid())) {
      present.progress.MovedAt(children_moved.at(view.tid()));
    }
    present.progress.Update(view, inspection.time_ns, present.served, in_same_loop, thread);
    threads[view.tid()] = std::move(present);
  }
  for (const auto& [tid, ended] : threads_) {
    if (ended.wait) served_.insert(ended.wait->resource.key);
  }
  threads_ = std::move(threads);
  TrackResources(tokens, inspection);
  last_inspection_ns_ = inspection.time_ns;
}

}  // namespace torchbpf
