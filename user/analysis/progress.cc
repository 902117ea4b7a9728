#include "analysis/progress.h"

#include <algorithm>
#include <limits>

namespace torchbpf {
namespace {

// A main thread's long sleep, or its wait for a signal, is how a program that has nothing to do passes the time.
bool AwaitsTimer(const LookIndex& job, int index) {
  const Resource* resource = job.Awaited(index);
  return resource != nullptr && job.IsMain(index) && !job.thread(index).wait->polls &&
         resource->kind.IsOneOf({WaitKind::kSleep, WaitKind::kSignal});
}

bool IsIdle(const LookIndex& job, const Dependencies& dependencies, const std::vector<int>& foreground) {
  const std::vector<bool> to_input = dependencies.LeadToInput();
  const std::vector<bool> to_timer = dependencies.LeadTo([&](int index) { return AwaitsTimer(job, index); });
  return std::ranges::all_of(foreground, [&](int index) {
    const Thread& thread = job.thread(index);
    if (!thread.wait) return !job.IsMain(index) && !thread.busy;
    return (!thread.wait->must_end || dependencies.IsStanding(index)) &&
           (!job.IsMain(index) || to_input[index] || to_timer[index]);
  });
}

std::vector<std::string> AdviceForStill(const LookIndex& job, const std::vector<int>& foreground, Nanos quiet) {
  const auto any = [&](auto test) {
    return std::ranges::any_of(foreground, [&](int index) { return test(job.thread(index)); });
  };
  std::vector<std::string> advice;
  if (any([](const Thread& thread) {
        return thread.state == ThreadState::kStopped || thread.state == ThreadState::kTraced;
      })) {
    advice.emplace_back("A process is stopped. Let it go on with kill -CONT, detach its debugger, or thaw its cgroup.");
  } else if (any([](const Thread& thread) { return thread.busy && !thread.wait; })) {
    advice.emplace_back(
        "A thread runs with no sign of progress: it is in one long call, or in a loop that never ends. `torchbpf "
        "flamegraph --mode wall` shows where its time goes.");
  } else if (any([](const Thread& thread) {
               return thread.loops && thread.wait && thread.wait->polls && !thread.library_thread;
             })) {
    advice.emplace_back("A thread keeps waking, checking and sleeping again. Find what its loop waits for.");
  } else {
    advice.emplace_back("Start from the main thread's line above, and ask what should end that wait.");
  }
  advice.emplace_back(quiet < job.threshold()
                          ? "That is a short time to judge by. `watch` without --once says if it lasts."
                          : "--stacks adds the native frames, and `torchbpf dump` saves it all for a bug report.");
  return advice;
}

}  // namespace

Progress JudgeProgress(const LookIndex& job, const Dependencies& dependencies, bool has_findings,
                       Describer& describer) {
  const std::vector<int> foreground = dependencies.Foreground();
  Progress progress{.quiet_ns = foreground.empty() ? 0 : std::numeric_limits<Nanos>::max()};
  for (const int index : foreground) progress.quiet_ns = std::min(progress.quiet_ns, job.Quiet(index));
  if (!foreground.empty() && std::ranges::all_of(foreground, [&](int index) { return job.FromDump(index); })) {
    progress.quiet_ns = 0;
  } else if (job.RanksMove() || std::ranges::any_of(foreground, [&](int index) { return job.Moves(index); })) {
    progress.state = ProgressState::kMoving;
    if (!has_findings) progress.advice = {"If it moves too slowly, `torchbpf slow` names what holds it back."};
  } else if (!has_findings && IsIdle(job, dependencies, foreground)) {
    progress.state = ProgressState::kIdle;
  } else if (!has_findings) {
    progress.advice = AdviceForStill(job, foreground, progress.quiet_ns);
  }
  std::vector<int> shown;
  for (const bool main : {true, false}) {
    for (int index = 0; index < job.size(); ++index) {
      if (job.IsMain(index) == main && !job.thread(index).library_thread) shown.push_back(index);
    }
  }
  std::ranges::copy(describer.NeededBy(shown), std::back_inserter(shown));
  progress.threads.reserve(shown.size());
  for (const int index : shown) progress.threads.push_back(describer.DescribeThread(index));
  return progress;
}

}  // namespace torchbpf
