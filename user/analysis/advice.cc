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
#include "rules/advice_text.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxLines = 3;

Advice ForResource(const Resource* resource) {
  if (resource == nullptr) return {};
  return resource->advice.empty() ? Advice{resource->kind.row().advice} : resource->advice;
}

std::string ForDeadlock(const LookIndex& job, const Cause& cause) {
  const auto in_group = [&](int index) { return job.Awaited(index)->in_group.has_value(); };
  if (std::ranges::all_of(cause.evidence, in_group)) {
    if (std::ranges::any_of(cause.evidence,
                            [&](int index) { return job.Awaited(index)->kind == WaitKind::kNcclDestroy; })) {
      return "A rank is destroying its group while the others still use it. It has run out of batches, or an exception "
             "is on its way through a `finally` block and will not be printed until that ends.";
    }
    const auto sends = [&](int index) { return job.Awaited(index)->kind == WaitKind::kSend; };
    if (std::ranges::all_of(cause.evidence, sends)) {
      return "Each waits for its send before it posts the receive that the other needs. Post both in one "
             "batch_isend_irecv, or let one side receive first.";
    }
    if (std::string advice = ForDifferentPaths(job, cause); !advice.empty()) return advice;
    const auto transfers = [&](int index) { return IsTransfer(job.Awaited(index)->in_group->operation); };
    if (std::ranges::any_of(cause.evidence, transfers) && !std::ranges::all_of(cause.evidence, transfers)) {
      return "Some ranks are in a collective, and others wait to send or receive. All must make these calls in the "
             "same order.";
    }
    if (!transfers(cause.evidence[0])) return "Ranks that share groups must use them in the same order.";
    const bool has_tags = !job.look().groups[job.Awaited(cause.evidence[0])->in_group->group].on_device;
    return absl::StrCat("Every recv needs a send on the other side, on every path and ",
                        has_tags ? "with the same tag" : "in the same order",
                        ". Where two ranks exchange, use batch_isend_irecv.");
  }
  if (std::ranges::any_of(cause.evidence, in_group)) {
    return "Do not hold up a thread that another rank needs while you wait in a collective.";
  }
  const auto count = [&](auto test) {
    return std::ranges::count_if(cause.evidence, [&](int index) { return test(job.Awaited(index)->kind); });
  };
  const auto locks = count(IsLock);
  if (count([](const auto& kind) { return kind == WaitKind::kSemaphore; }) == std::ssize(cause.evidence)) {
    return "Each holds a permit of the semaphore while it asks for another. Take all that it needs at once, or allow "
           "more.";
  }
  if (locks == 0) {
    const auto signals = [](const auto& kind) {
      return kind.IsOneOf(
          {WaitKind::kQueueGet, WaitKind::kCondition, WaitKind::kEvent, WaitKind::kQueueJoin, WaitKind::kPipeRead});
    };
    return count(signals) == 0
               ? ""
               : "Each waits for a signal that only another of them would give. Look for a missing notify, sentinel or "
                 "close, or a join that comes too early.";
  }
  if (cause.evidence.size() == 1) {
    return "It already holds what it asks for, further out on its stack. Release it first, or use a re-entrant lock.";
  }
  if (locks == std::ssize(cause.evidence)) {
    return "Take these locks in the same order everywhere, or release one before taking the next.";
  }
  return "Release the lock before waiting for a thread that needs it.";
}

std::string ForMismatch(const LookIndex& job, const Cause& cause) {
  if (job.StatusOf(cause.evidence[0])->kind == OperationStatus::Kind::kAhead) {
    return "A rank has finished a collective that the others still wait in. An empty tensor does that: give all ranks "
           "the same shape.";
  }
  const GroupWait wait = WhereRanksDiffer(job, cause.evidence[0]);
  const auto calls_the_same = [&](const Member& member) {
    const Operation* operation =
        FindOperation(member, wait.operation.sequence, job.look().groups[wait.group].on_device);
    return operation == nullptr || operation->kind == wait.operation.kind;
  };
  return job.StatusOf(cause.evidence[0])->detail.empty() &&
                 std::ranges::all_of(job.look().groups[wait.group].members, calls_the_same)
             ? "All ranks must pass the same shape, dtype and root to a collective."
             : "All ranks must make the same collective calls in the same order. Move the collective out of any branch "
               "that only some ranks take.";
}

std::string WhereToLook(const Ending& ending) {
  const bool killed = ending == Ending{GoneReason::kKilled, SIGKILL};
  return killed ? "Find who killed it: `dmesg` shows the out-of-memory killer." : "Its output should say why it ended.";
}

std::string ForAbandoned(const LookIndex& job, const Cause& cause) {
  const Party& gone = cause.gone[0];
  const bool finished = gone.ending == Ending{GoneReason::kExitedWithStatus, 0};
  if (gone.rank) {
    return absl::StrCat("The collective is a symptom. ",
                        finished ? "That rank ended without an error, so it took fewer steps than the others. Give all "
                                   "the same number of batches, or use Join."
                                 : "Find why that rank ended, in its log or in `dmesg`.");
  }
  const bool lock = IsLock(job.Awaited(cause.evidence[0])->kind);
  if (gone.ending.reason == GoneReason::kLeftByFork) {
    return absl::StrCat("A fork copies ", lock ? "locks" : "objects",
                        " as they are, but none of the other threads. Use the 'spawn' or 'forkserver' start method, or "
                        "fork before the threads start.");
  }
  if (lock) {
    return "It ended without releasing the lock. Release it on every path: `with` in Python, std::lock_guard in C++.";
  }
  if (gone.name.empty()) return absl::StrCat("What it owed will never come. ", WhereToLook(gone.ending));
  return absl::StrCat(
      gone.ending.reason == GoneReason::kRaised ? "" : "If it raised an exception, that went to standard error. ",
      "Have the thread signal its end in a `finally` block, or wait with a timeout and check that it is alive.");
}

// Only a thread that has stayed where it is for the whole threshold is said to be stuck.
std::string ForRestingCulprit(const LookIndex& job, int index) {
  const Thread& culprit = job.thread(index);
  const Resource* resource = job.Awaited(index);
  // Its last move may have been into the place where it is stuck.
  if (job.Moves(index) && 2 * job.Quiet(index) < job.threshold()) {
    return "It is making progress, but keeps the others waiting meanwhile. If that is meant to take this long, raise "
           "--threshold.";
  }
  // On a busy machine, such a loop is often caught between two sleeps, in the queue for a CPU.
  if (resource == nullptr ? culprit.loops : resource->kind == WaitKind::kSleep && culprit.wait->polls) {
    return "It sleeps briefly again and again, as a loop that polls does. Find what that loop waits for.";
  }
  if (resource == nullptr) return "";
  if (resource->belief && resource->belief->local_file) {
    return "No other rank is in sight, and the store is a file that only this host can open. A world size starts no "
           "processes: start each rank, as torchrun does.";
  }
  if (resource->kind == WaitKind::kSleep) return "It is in a long sleep while others wait for it.";
  const bool lasted = job.Waited(index) >= job.threshold();
  if (lasted && resource->searched && job.PartiesOf(index).empty()) {
    return "No live thread has code that would end that wait. Find what should have: it may have ended, or never "
           "started.";
  }
  if (culprit.wait->idle && job.SeenTwice(index)) {
    return "It waits for input or for work, while others wait for it. Find what it expects to get at the marked line.";
  }
  return lasted ? "Find out what the marked line waits for. torchbpf cannot tell who would end that." : "";
}

std::string ForCulprit(const LookIndex& job, int index, Activity activity, bool explained) {
  const Thread& culprit = job.thread(index);
  if (culprit.state == ThreadState::kStopped) {
    return absl::StrCat("The process", job.OnHost(culprit.pid), " is stopped. Let it go on with: kill -CONT ",
                        job.look().HostId(culprit.pid));
  }
  if (culprit.state == ThreadState::kTraced) {
    return absl::StrCat("A debugger has stopped it. TracerPid in /proc/", job.look().HostId(culprit.tid), "/status",
                        job.OnHost(culprit.pid), " says which; detach that.");
  }
  if (job.Awaited(index) != nullptr && job.Awaited(index)->on_device) return "";
  if (activity == Activity::kComputing) {
    return "It is still computing. If that work is meant to take this long, raise --threshold; if not, look for a loop "
           "that never ends.";
  }
  if (activity == Activity::kIo && !explained) {
    return "It is doing I/O. If that is meant to take this long, as a checkpoint may, raise --threshold.";
  }
  return explained ? "" : ForRestingCulprit(job, index);
}

}  // namespace

std::vector<std::string> AdviceFor(const LookIndex& job, const Cause& cause, Activity activity) {
  std::vector<std::string> advice;
  const auto add = [&](const std::string& line) {
    if (!line.empty() && advice.size() < kMaxLines && std::ranges::count(advice, line) == 0) advice.push_back(line);
  };
  const auto add_from_waits = [&](const std::vector<int>& threads) {
    for (const int index : threads) add(Worded(ForResource(job.Awaited(index))));
  };
  if (cause.by_network) {
    return {
        "The program's calls agree, so look at the network: a firewall, a link that is down, or the wrong "
        "GLOO_SOCKET_IFNAME or NCCL_SOCKET_IFNAME."};
  }
  if (cause.disagreement != Disagreement::kNone) return {DisagreementAdvice(job, cause)};
  if (cause.kind == FindingKind::kMismatch) {
    add_from_waits(cause.culprits);
    if (advice.empty()) add(ForDifferentPaths(job, cause));
    if (advice.empty() || job.StatusOf(cause.evidence[0])->kind == OperationStatus::Kind::kAhead) {
      advice = {ForMismatch(job, cause)};
    }
    if (job.StatusOf(cause.evidence[0])->differs_at != 0) {
      advice.emplace_back(
          "Those calls finished all the same, with wrong results, so the mistake is at or before them: a collective "
          "that a rank has skipped or added.");
    }
    return advice;
  }
  if (cause.kind == FindingKind::kStall && !RanksThatLeft(job, cause).empty()) {
    return {
        "It has destroyed or aborted its group while the others still use it. Find what made it leave: an exception "
        "that was caught, or fewer batches. If it exits with an error, its launcher ends the job."};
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
      add(cause.kind == FindingKind::kDeadlock ? ForDeadlock(job, cause) : ForAbandoned(job, cause));
    }
    return advice;
  }
  for (const std::vector<int>* threads : {&cause.culprits, &std::as_const(others)}) {
    add_from_waits(*threads);
    for (const int index : *threads) {
      const bool on_device = job.Awaited(index) != nullptr && job.Awaited(index)->on_device;
      if (!on_device && job.InTask(index) >= job.threshold()) add(Worded(job.thread(index).task->advice));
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
  if (!in_groups.empty() && !advice.empty()) advice[0].insert(0, "The wait between ranks is a symptom. ");
  return advice;
}

}  // namespace torchbpf
