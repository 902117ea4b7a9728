#include "analysis/rank_advice.h"

#include <algorithm>
#include <set>

#include "analysis/rank_paths.h"
#include "rules/frame_roles.h"

namespace torchbpf {
namespace {

bool IsIn(FrameRole role, const Thread& thread) {
  return thread.stack && std::ranges::any_of(*thread.stack, HasRole{role});
}

std::vector<int> WaitingRanks(const InspectionIndex& job, const Cause& cause) {
  std::vector<int> threads = cause.culprits;
  threads.insert(threads.end(), cause.waiters.begin(), cause.waiters.end());
  std::erase_if(threads, [&](int index) { return job.Awaited(index) == nullptr || !job.Awaited(index)->in_group; });
  return threads;
}

}  // namespace

Advice ForDifferentPaths(const InspectionIndex& job, const Cause& cause) {
  const std::vector<int> waiting = WaitingRanks(job, cause);
  const auto has_skipped = [&](int index) {
    return job.thread(index).unreduced && !IsIn(FrameRole::kBackward, job.thread(index));
  };
  return std::ranges::any_of(waiting, has_skipped) ? Advice{"ddp_unused_parameters"} : Advice();
}

std::vector<int> RanksThatLeft(const InspectionIndex& job, const Cause& cause) {
  std::set<const OperationStatus*> seen = {nullptr};
  std::set<int> ranks;
  for (const int index : cause.waiters) {
    const OperationStatus* status = job.StatusOf(index);
    if (seen.insert(status).second) ranks.insert(status->left.begin(), status->left.end());
  }
  return {ranks.begin(), ranks.end()};
}

Advice ForLateRank(const InspectionIndex& job, const Cause& cause) {
  const std::vector<int> waiting = WaitingRanks(job, cause);
  return HasFinished(job.thread(cause.culprits[0])) &&
                 std::ranges::any_of(waiting,
                                     [&](int index) { return IsIn(FrameRole::kReducesGradients, job.thread(index)); })
             ? Advice{"ddp_uneven_inputs"}
             : Advice();
}

}  // namespace torchbpf
