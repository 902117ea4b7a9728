#include "analysis/advice.h"

#include <algorithm>

#include "base/text.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxLines = 3;

std::string ForDeadlock(const Job& job, const Cause& cause) {
  const auto on_lock = [&](int index) { return job.thread(index).wait->must_end; };
  const auto locks = std::ranges::count_if(cause.evidence, on_lock);
  if (locks == 0)
    return "Each waits for a signal that only another of them would give. Look for a missing notify, sentinel or "
           "close, or a join that comes too early.";
  if (cause.evidence.size() == 1)
    return "The thread already holds what it asks for, further out on its stack. Release it first, or use a re-entrant "
           "lock.";
  if (locks == std::ssize(cause.evidence))
    return "Take these locks in the same order everywhere, or release one before taking the next.";
  return "Release the lock before waiting for a thread that needs it.";
}

std::string ForAbandoned(const Party& gone) {
  return absl::StrContains(gone.note, "fork")
             ? "A fork copies locks as they are, but none of the other threads. Use the 'spawn' or 'forkserver' start "
               "method, or fork before the threads start."
             : "What it owed will never come. Find why it ended, and release locks on every path: `with` in Python, "
               "std::lock_guard in C++.";
}

std::string ForCulprit(const Job& job, int index, Activity activity, bool explained) {
  const Thread& culprit = job.thread(index);
  if (culprit.state == ThreadState::kStopped)
    return absl::StrCat("The process is stopped. Let it go on with: kill -CONT ", culprit.pid);
  if (culprit.state == ThreadState::kTraced)
    return absl::StrCat("A debugger has stopped it. TracerPid in /proc/", culprit.tid,
                        "/status says which; detach that.");
  if (activity == Activity::kComputing)
    return "It is still computing. If that work is meant to take this long, raise --threshold; if not, look for a loop "
           "that never ends.";
  if (activity == Activity::kIo && !explained)
    return "It is doing I/O. If that is meant to take this long, as a checkpoint may, raise --threshold.";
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
  if (cause.kind != FindingKind::kStall) {
    add_from_waits(cause.evidence);
    if (advice.empty())
      add(cause.kind == FindingKind::kDeadlock ? ForDeadlock(job, cause) : ForAbandoned(cause.gone[0]));
    return advice;
  }
  for (const std::vector<int>* threads : {&cause.culprits, &cause.evidence}) {
    add_from_waits(*threads);
    for (const int index : *threads) add(job.InTask(index) >= job.threshold() ? job.thread(index).task->advice : "");
  }
  const bool explained = !advice.empty();
  advice.resize(std::min(advice.size(), kMaxLines - 1));
  add(ForCulprit(job, cause.culprits[0], activity, explained));
  return advice;
}

}  // namespace torchbpf
