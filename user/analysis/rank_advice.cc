#include "analysis/rank_advice.h"

#include <algorithm>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "base/rank_text.h"

namespace torchbpf {
namespace {

constexpr const char* kUnevenInputs =
    "DDP all-reduces in every backward(). If ranks can run different numbers of steps, wrap the loop in `with "
    "model.join():` (Join), or give each the same number of batches.";

bool HasFrame(const Thread& thread, bool (*test)(const Frame&)) {
  return thread.stack && std::ranges::any_of(*thread.stack, test);
}

bool InDdp(const Thread& thread) {
  return HasFrame(thread,
                  [](const Frame& frame) { return absl::StartsWith(frame.function, "c10d::Reducer::finalize"); });
}

bool InBackward(const Thread& thread) {
  return InDdp(thread) || HasFrame(thread, [](const Frame& frame) {
           return frame.python && frame.function == "backward" && absl::StrContains(frame.file, "/torch/");
         });
}

std::vector<int> WaitingRanks(const LookIndex& job, const Cause& cause) {
  std::vector<int> threads = cause.culprits;
  threads.insert(threads.end(), cause.waiters.begin(), cause.waiters.end());
  std::erase_if(threads, [&](int index) { return job.Awaited(index) == nullptr || !job.Awaited(index)->in_group; });
  return threads;
}

// A test that all of the call's group have passed alike has not sent them apart. Senders and receivers are meant to
// differ.
std::string ForRankTest(const LookIndex& job, const std::vector<int>& waiting) {
  for (const int index : waiting) {
    const std::string& test = job.thread(index).rank_test;
    const GroupWait& wait = *job.Awaited(index)->in_group;
    const auto went_another_way = [&](int other) {
      const GroupWait& theirs = *job.Awaited(other)->in_group;
      return job.thread(other).rank_test != test &&
             (theirs.group != wait.group
                  ? std::ranges::count(job.look().groups[wait.group].ranks, theirs.rank) > 0
                  : theirs.operation.kind != wait.operation.kind || job.thread(other).rank_test.empty());
    };
    if (!test.empty() && !IsTransfer(wait.operation) && std::ranges::any_of(waiting, went_another_way)) {
      return absl::StrCat("Only some ranks make that call, because of `", test,
                          "`. Make it on every rank, or keep it free of collectives.");
    }
  }
  return "";
}

}  // namespace

std::string ForDifferentPaths(const LookIndex& job, const Cause& cause) {
  const std::vector<int> waiting = WaitingRanks(job, cause);
  const auto in_backward = [&](int index) { return InBackward(job.thread(index)); };
  if (std::ranges::any_of(waiting, [&](int index) { return job.thread(index).unreduced && !in_backward(index); })) {
    return "A rank's backward() left some parameters unused, so DDP skipped that step's all-reduce there. Use every "
           "parameter on every rank, or pass find_unused_parameters=True.";
  }
  if (std::string advice = ForRankTest(job, waiting); !advice.empty()) return advice;
  const auto backward = std::ranges::count_if(waiting, in_backward);
  if (backward == 0) return "";
  if (backward == std::ssize(waiting)) {
    return "The ranks' backward passes issue different collectives, as when a parameter is unused, or an expert gets "
           "no tokens, on some of them. Run every module on every rank, if need be on an empty batch.";
  }
  // Ranks that have run out of batches usually go on to a barrier.
  const bool rest_at_barrier = std::ranges::all_of(waiting, [&](int index) {
    return in_backward(index) || job.Awaited(index)->in_group->operation.kind == CollectiveKind::kBarrier;
  });
  const bool in_ddp = std::ranges::any_of(waiting, [&](int index) { return InDdp(job.thread(index)); });
  if (in_ddp && (rest_at_barrier || 2 * backward < std::ssize(waiting))) return kUnevenInputs;
  return "Only some ranks are inside backward(). Either the others make a call that these do not, or their backward() "
         "has skipped a collective, as when an expert gets no tokens, or they have run out of batches.";
}

std::vector<int> RanksThatLeft(const LookIndex& job, const Cause& cause) {
  std::set<const OperationStatus*> seen = {nullptr};
  std::set<int> ranks;
  for (const int index : cause.waiters) {
    const OperationStatus* status = job.StatusOf(index);
    if (seen.insert(status).second) ranks.insert(status->left.begin(), status->left.end());
  }
  return {ranks.begin(), ranks.end()};
}

std::string ForLateRank(const LookIndex& job, const Cause& cause) {
  const std::vector<int> waiting = WaitingRanks(job, cause);
  const Thread& late = job.thread(cause.culprits[0]);
  const bool finished = late.task && late.task->excused_by_progress;
  return finished && std::ranges::any_of(waiting, [&](int index) { return InDdp(job.thread(index)); }) ? kUnevenInputs
                                                                                                       : "";
}

}  // namespace torchbpf
