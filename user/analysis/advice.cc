#include "analysis/advice.h"

#include <algorithm>
#include <csignal>
#include <functional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "analysis/disagreements.h"
#include "analysis/mismatches.h"
#include "analysis/operations.h"
#include "analysis/rank_advice.h"
#include "base/rank_text.h"
#include "base/text.h"
#include "rules/advice_text.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxLines = 3;

// One sleep is as old as the wait, and as the thread's quiet. On a busy machine, a loop is often caught between two
// sleeps.
bool SleepsAgainAndAgain(const InspectionIndex& job, int index) {
  const Thread& thread = job.thread(index);
  return thread.loops || (thread.wait && std::max(job.Quiet(index), thread.wait->age_ns) > 2 * thread.asleep_ns);
}

Advice ForWait(const InspectionIndex& job, int index) {
  const Resource* resource = job.Awaited(index);
  if (resource == nullptr) return {};
  if (resource->kind == WaitKind::kRetry && !SleepsAgainAndAgain(job, index)) return {"sleeps_before_next_try"};
  return resource->advice.empty() ? Advice{resource->kind.row().advice} : resource->advice;
}

// These take the other side to be waiting itself, which one that is at work is not.
bool PresumesAWait(const Advice& advice) {
  return IsOneOf(advice.code, {"pipe_not_read", "socket_not_read", "ray_actor_called_back", "import_lock_held",
                               "loader_lock_held", "initializer_waits"});
}

// A pipe's reader is then not simply waiting for its child to end.
bool SleepsOrAwaitsLock(const InspectionIndex& job, const std::vector<int>& culprits) {
  return std::ranges::any_of(culprits, [&](int index) {
    return job.Awaited(index) != nullptr &&
           (job.Awaited(index)->kind == WaitKind::kSleep || IsLock(job.Awaited(index)->kind));
  });
}

Advice ForDeadlock(const InspectionIndex& job, const Cause& cause) {
  const auto in_group = [&](int index) { return job.Awaited(index)->in_group.has_value(); };
  if (std::ranges::all_of(cause.evidence, in_group)) {
    if (std::ranges::any_of(cause.evidence,
                            [&](int index) { return job.Awaited(index)->kind == WaitKind::kNcclDestroy; })) {
      return {"group_destroyed_in_use"};
    }
    const auto sends = [&](int index) { return job.Awaited(index)->kind == WaitKind::kSend; };
    if (std::ranges::all_of(cause.evidence, sends)) {
      return {"both_send_first"};
    }
    if (Advice advice = ForDifferentPaths(job, cause); !advice.empty()) return advice;
    const auto transfers = [&](int index) { return IsTransfer(job.Awaited(index)->in_group->operation); };
    if (std::ranges::any_of(cause.evidence, transfers) && !std::ranges::all_of(cause.evidence, transfers)) {
      return {"collective_against_transfer"};
    }
    if (!transfers(cause.evidence[0])) return {"groups_in_other_order"};
    const bool has_tags = !job.inspection().groups[job.Awaited(cause.evidence[0])->in_group->group].on_device;
    return {has_tags ? "recv_needs_tagged_send" : "recv_needs_ordered_send"};
  }
  const auto count = [&](auto test) {
    return std::ranges::count_if(cause.evidence, [&](int index) { return test(job.Awaited(index)->kind); });
  };
  // Idle workers take turns at their queue's lock.
  const auto locks = std::ranges::count_if(
      cause.evidence, [&](int index) { return IsLock(job.Awaited(index)->kind) && !job.IsIdle(index); });
  if (std::ranges::any_of(cause.evidence, in_group)) {
    return {locks > 0 ? "collective_holds_up_thread" : "collective_against_other_wait"};
  }
  if (count([](const auto& kind) { return kind == WaitKind::kSemaphore; }) == std::ssize(cause.evidence)) {
    return {"semaphore_exhausted"};
  }
  // A consumer in any other wait may still be at work on its item.
  const auto joins = count([](const auto& kind) { return kind == WaitKind::kQueueJoin; });
  const auto idle = std::ranges::count_if(cause.evidence, [&](int index) { return job.IsIdle(index); });
  if (joins > 0 && joins + idle >= std::ssize(cause.evidence)) {
    return {"task_done_skipped"};
  }
  if (locks == 0) {
    const auto signals = [](const auto& kind) {
      return kind.IsOneOf(
          {WaitKind::kQueueGet, WaitKind::kCondition, WaitKind::kEvent, WaitKind::kQueueJoin, WaitKind::kPipeRead});
    };
    return count(signals) == 0 ? Advice() : Advice{"signals_awaited_in_cycle"};
  }
  if (cause.evidence.size() == 1) {
    return {"lock_taken_twice"};
  }
  if (locks == std::ssize(cause.evidence)) {
    return {"lock_order"};
  }
  return {"waits_while_holding_lock"};
}

Advice ForMismatch(const InspectionIndex& job, const Cause& cause) {
  if (job.StatusOf(cause.evidence[0])->kind == OperationStatus::Kind::kAhead) {
    return {"rank_ran_ahead"};
  }
  const GroupWait wait = WhereRanksDiffer(job, cause.evidence[0]);
  const auto calls_the_same = [&](const Member& member) {
    const Operation* operation =
        FindOperation(member, wait.operation.sequence, job.inspection().groups[wait.group].on_device);
    if (operation == nullptr) return true;
    const bool both_named = !operation->called.empty() && !wait.operation.called.empty();
    return operation->kind == wait.operation.kind && (!both_named || operation->called == wait.operation.called);
  };
  return job.StatusOf(cause.evidence[0])->detail.empty() &&
                 std::ranges::all_of(job.inspection().groups[wait.group].members, calls_the_same)
             ? Advice{"collective_arguments_differ"}
             : Advice{"collectives_differ"};
}

Advice ForGoneRank(const InspectionIndex& job, const Party& gone, int waiter) {
  if (gone.ending.reason == GoneReason::kNeverStarted) return ForWait(job, waiter);
  if (gone.ending == Ending{GoneReason::kExitedWithStatus, 0}) return {"rank_finished_early"};
  // Once a group has been made, all its ranks are known to have run.
  const Boxed<GroupWait>& wait = job.Awaited(waiter)->in_group;
  const bool has_run = gone.pid != 0 || !wait || wait->operation.kind != CollectiveKind::kInitProcessGroup;
  return {has_run ? "rank_ended" : "rank_not_seen"};
}

AdviceLine ForAbandoned(const InspectionIndex& job, const Cause& cause) {
  const Party& gone = cause.gone[0];
  if (gone.rank) return {ForGoneRank(job, gone, cause.evidence[0])};
  const bool lock = IsLock(job.Awaited(cause.evidence[0])->kind);
  if (gone.ending.reason == GoneReason::kLeftByFork) {
    return AdviceLine{Advice{lock ? "fork_copies_locks" : "fork_copies_objects"}};
  }
  if (lock) return AdviceLine{Advice{"ended_holding_lock"}};
  if (gone.name.empty()) {
    return AdviceLine{
        Advice{gone.ending == Ending{GoneReason::kKilled, SIGKILL} ? "provider_killed" : "provider_ended"}};
  }
  if (gone.ending.reason == GoneReason::kRaised) return AdviceLine{Advice{"signal_thread_end"}};
  return AdviceLine{Advice{"see_standard_error"}, {"signal_thread_end"}};
}

// Only a thread that has stayed where it is for the whole threshold is said to be stuck.
Advice ForRestingCulprit(const InspectionIndex& job, int index) {
  const Thread& culprit = job.thread(index);
  const Resource* resource = job.Awaited(index);
  // Its last move may have been into the place where it is stuck.
  if (job.Moves(index) && 2 * job.Quiet(index) < job.threshold()) {
    return {"culprit_progresses"};
  }
  const bool naps = resource == nullptr || (resource->kind == WaitKind::kSleep && culprit.wait->polls);
  if (naps && SleepsAgainAndAgain(job, index)) return {"culprit_polls"};
  if (resource == nullptr) return {};
  if (resource->belief && resource->belief->local_file) {
    return {"local_store_alone"};
  }
  if (resource->kind == WaitKind::kSleep) {
    return {naps && culprit.asleep_ns < job.threshold() ? "culprit_sleeps_briefly" : "culprit_sleeps"};
  }
  const bool lasted = job.Waited(index) >= job.threshold();
  if (lasted && resource->searched && job.PartiesOf(index).empty()) {
    return {"no_code_ends_wait"};
  }
  if (culprit.wait->idle && job.SeenTwice(index)) {
    return {"culprit_awaits_work"};
  }
  if (!lasted) return {};
  const auto is_named = [](const Party& party) { return party.kind != Party::Kind::kOutside || !party.note.empty(); };
  return {std::ranges::any_of(job.PartiesOf(index), is_named) ? "culprit_wait_not_followed" : "culprit_wait_unknown"};
}

Advice ForCulprit(const InspectionIndex& job, int index, Activity activity, bool explained) {
  const Thread& culprit = job.thread(index);
  if (culprit.state == ThreadState::kStopped) {
    return {"process_stopped", {absl::StrCat(job.inspection().HostId(culprit.pid)), job.OnHost(culprit.pid)}};
  }
  if (culprit.state == ThreadState::kTraced) {
    return {"stopped_by_debugger", {absl::StrCat(job.inspection().HostId(culprit.tid)), job.OnHost(culprit.pid)}};
  }
  if (job.Awaited(index) != nullptr && job.Awaited(index)->on_device) return {};
  if (!culprit.error.empty()) return {"culprit_keeps_failing"};
  if (activity != Activity::kIdle && IsShuttingDown(culprit)) return {"culprit_exits"};
  if (activity == Activity::kComputing) {
    return {"culprit_computes"};
  }
  if (activity == Activity::kIo && !explained) {
    return {"culprit_does_io"};
  }
  return explained ? Advice() : ForRestingCulprit(job, index);
}

}  // namespace

bool IsShuttingDown(const Thread& thread) { return thread.task && thread.task->kind == "shutdown"; }

std::vector<AdviceLine> AdviceFor(const InspectionIndex& job, const Cause& cause, Activity activity) {
  std::vector<AdviceLine> advice;
  const auto add = [&](const Advice& one) {
    const AdviceLine line = {one};
    if (!Worded(one).empty() && advice.size() < kMaxLines && std::ranges::count(advice, line) == 0) {
      advice.push_back(line);
    }
  };
  const auto add_from_waits = [&](const std::vector<int>& threads) {
    for (const int index : threads) {
      Advice one = ForWait(job, index);
      if (activity != Activity::kIdle && PresumesAWait(one)) continue;
      if (one.code == "pipe_not_read" && SleepsOrAwaitsLock(job, cause.culprits)) one = {"pipe_reader_held_up"};
      add(one);
    }
  };
  if (cause.by_network) {
    return {AdviceLine{Advice{"network_suspected"}}};
  }
  if (cause.disagreement != Disagreement::kNone) return {AdviceLine{DisagreementAdvice(job, cause)}};
  if (cause.kind == FindingKind::kMismatch) {
    add_from_waits(cause.culprits);
    if (advice.empty()) add(ForDifferentPaths(job, cause));
    if (advice.empty() || job.StatusOf(cause.evidence[0])->kind == OperationStatus::Kind::kAhead) {
      advice = {AdviceLine{ForMismatch(job, cause)}};
    }
    if (job.StatusOf(cause.evidence[0])->differs_at != 0) {
      advice.push_back({Advice{"finished_with_wrong_results"}});
    }
    return advice;
  }
  if (cause.kind == FindingKind::kStall && !RanksThatLeft(job, cause).empty()) {
    return {AdviceLine{Advice{"rank_left_group"}}};
  }
  // What a group's waiters would be told fits only if nothing else explains why the rank is late.
  std::vector<int> in_groups;
  std::vector<int> others;
  for (const int index : cause.evidence) {
    (job.Awaited(index) != nullptr && job.Awaited(index)->in_group ? in_groups : others).push_back(index);
  }
  if (cause.kind != FindingKind::kStall) {
    add_from_waits(others);
    const auto joining = [&](int index) { return job.Awaited(index)->in_group->joining; };
    std::erase_if(in_groups, std::not_fn(joining));
    if (cause.kind == FindingKind::kDeadlock) add_from_waits(in_groups);
    if (advice.empty()) {
      if (cause.kind == FindingKind::kAbandoned) return {ForAbandoned(job, cause)};
      add(ForDeadlock(job, cause));
    }
    return advice;
  }
  for (const std::vector<int>* threads : {&cause.culprits, &std::as_const(others)}) {
    add_from_waits(*threads);
    for (const int index : *threads) {
      const bool on_device = job.Awaited(index) != nullptr && job.Awaited(index)->on_device;
      if (!on_device && job.InTask(index) >= job.threshold()) add(job.thread(index).task->advice);
    }
  }
  const Thread& culprit = job.thread(cause.culprits[0]);
  if (advice.empty() && job.RankOf(culprit.pid) && culprit.state < ThreadState::kStopped &&
      activity == Activity::kIdle) {
    add_from_waits(in_groups);
    add(ForLateRank(job, cause));
  }
  const bool explained = !advice.empty();
  advice.resize(std::min(advice.size(), kMaxLines - 1));
  add(ForCulprit(job, cause.culprits[0], activity, explained));
  if (!in_groups.empty() && !advice.empty()) advice[0].insert(advice[0].begin(), Advice{"rank_wait_is_symptom"});
  return advice;
}

}  // namespace torchbpf
