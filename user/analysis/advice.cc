#include "analysis/advice.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "analysis/operations.h"
#include "base/text.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxLines = 3;

std::string ForDeadlock(const Job& job, const Cause& cause) {
  const auto in_group = [&](int index) { return job.Awaited(index)->in_group.has_value(); };
  if (std::ranges::all_of(cause.evidence, in_group)) {
    return job.Awaited(cause.evidence[0])->in_group->operation.peer
               ? "Every recv needs a send on the other side, on every path and with the same tag. Where two ranks "
                 "exchange, use batch_isend_irecv."
               : "Ranks that share groups must use them in the same order.";
  }
  if (std::ranges::any_of(cause.evidence, in_group)) {
    return "Do not hold up a thread that another rank needs while you wait in a collective.";
  }
  const auto on_lock = [&](int index) { return job.thread(index).wait->must_end; };
  const auto locks = std::ranges::count_if(cause.evidence, on_lock);
  if (locks == 0) {
    return "Each waits for a signal that only another of them would give. Look for a missing notify, sentinel or "
           "close, or a join that comes too early.";
  }
  if (cause.evidence.size() == 1) {
    return "The thread already holds what it asks for, further out on its stack. Release it first, or use a re-entrant "
           "lock.";
  }
  if (locks == std::ssize(cause.evidence)) {
    return "Take these locks in the same order everywhere, or release one before taking the next.";
  }
  return "Release the lock before waiting for a thread that needs it.";
}

std::string ForMismatch(const Job& job, const Cause& cause) {
  if (job.StandingOf(cause.evidence[0])->kind == Standing::Kind::kAhead) {
    return "A rank has finished a collective that the others still wait in. An empty tensor does that: give all ranks "
           "the same shape.";
  }
  const GroupWait& wait = *job.Awaited(cause.evidence[0])->in_group;
  const auto calls_the_same = [&](const Member& member) {
    const Operation* operation = FindOperation(member, wait.operation.sequence, member.completion_unknown);
    return operation == nullptr || operation->name == wait.operation.name;
  };
  return job.StandingOf(cause.evidence[0])->detail.empty() &&
                 std::ranges::all_of(job.look().groups[wait.group].members, calls_the_same)
             ? "All ranks must pass the same shape, dtype and root to a collective."
             : "All ranks must make the same collective calls in the same order. Move the collective out of any branch "
               "that only some ranks take.";
}

std::string ForAbandoned(const Party& gone) {
  if (gone.rank) {
    return "The collective is a symptom. Find why that rank ended, in its log or in `dmesg`. If it just ran out of "
           "batches, use Join.";
  }
  return absl::StrContains(gone.note, "fork")
             ? "A fork copies locks as they are, but none of the other threads. Use the 'spawn' or 'forkserver' start "
               "method, or fork before the threads start."
             : "What it owed will never come. Find why it ended, and release locks on every path: `with` in Python, "
               "std::lock_guard in C++.";
}

std::string ForCulprit(const Job& job, int index, Activity activity, bool explained) {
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
  return explained ? ""
                   : "Nothing known will wake it. Find out what the marked line waits for, and do not hold others up "
                     "while it does.";
}

}  // namespace

std::vector<std::string> AdviceFor(const Job& job, const Cause& cause, Activity activity) {
  std::vector<std::string> advice;
  const auto add = [&](const std::string& line) {
    if (!line.empty() && advice.size() < kMaxLines && std::ranges::count(advice, line) == 0) advice.push_back(line);
  };
  const auto add_from_waits = [&](const std::vector<int>& threads) {
    for (const int index : threads) add(job.Awaited(index) != nullptr ? job.Awaited(index)->advice : "");
  };
  if (cause.by_network) {
    return {
        "The program's calls agree, so look at the network: a firewall, a link that is down, or the wrong "
        "GLOO_SOCKET_IFNAME or NCCL_SOCKET_IFNAME."};
  }
  if (cause.kind == FindingKind::kMismatch) {
    add_from_waits(cause.culprits);
    if (advice.empty() || job.StandingOf(cause.evidence[0])->kind == Standing::Kind::kAhead) {
      advice = {ForMismatch(job, cause)};
    }
    return advice;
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
      add(cause.kind == FindingKind::kDeadlock ? ForDeadlock(job, cause) : ForAbandoned(cause.gone[0]));
    }
    return advice;
  }
  for (const std::vector<int>* threads : {&cause.culprits, &std::as_const(others)}) {
    add_from_waits(*threads);
    for (const int index : *threads) add(job.InTask(index) >= job.threshold() ? job.thread(index).task->advice : "");
  }
  const Thread& culprit = job.thread(cause.culprits[0]);
  if (advice.empty() && job.RankOf(culprit.pid) && culprit.state < ThreadState::kStopped &&
      activity == Activity::kIdle) {
    add_from_waits(in_groups);
  }
  const bool explained = !advice.empty();
  advice.resize(std::min(advice.size(), kMaxLines - 1));
  add(ForCulprit(job, cause.culprits[0], activity, explained));
  if (!in_groups.empty() && !advice.empty()) advice[0].insert(0, "The wait between ranks is a symptom. ");
  return advice;
}

}  // namespace torchbpf
