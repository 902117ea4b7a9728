#include "analysis/rank_advice.h"

#include <algorithm>
#include <set>

#include "absl/container/flat_hash_map.h"
#include "analysis/branches.h"
#include "base/rank_text.h"
#include "rules/frame_roles.h"

namespace torchbpf {
namespace {

bool IsIn(FrameRole role, const Thread& thread) {
  return thread.stack && std::ranges::any_of(*thread.stack, HasRole{role});
}

std::vector<int> WaitingRanks(const LookIndex& job, const Cause& cause) {
  std::vector<int> threads = cause.culprits;
  threads.insert(threads.end(), cause.waiters.begin(), cause.waiters.end());
  std::erase_if(threads, [&](int index) { return job.Awaited(index) == nullptr || !job.Awaited(index)->in_group; });
  return threads;
}

// The members of groups, each group indexed when it is first asked about.
class GroupMembers {
 public:
  explicit GroupMembers(const Look& look) : look_(look) {}

  bool Has(int group, int rank) { return Of(group).contains(rank); }

  // A rank can run ahead of its GPU, and its stack then no longer shows where it made the call.
  bool HasIssuedMore(const GroupWait& wait) {
    const int64_t sequence = wait.operation.sequence;
    return look_.groups[wait.group].on_device && sequence > 0 && Has(wait.group, wait.rank) &&
           Of(wait.group).at(wait.rank) > sequence;
  }

 private:
  const absl::flat_hash_map<int, int64_t>& Of(int group) {
    const auto [slot, is_new] = issued_.try_emplace(group);
    if (!is_new) return slot->second;
    for (const int rank : look_.groups[group].ranks) slot->second[rank] = 0;
    for (const Member& member : look_.groups[group].members) slot->second[member.rank] = member.issued;
    return slot->second;
  }

  const Look& look_;
  absl::flat_hash_map<int, absl::flat_hash_map<int, int64_t>> issued_;  // By group and rank.
};

// Compares one rank, a culprit if there is one, with each other one of its group. All that are elsewhere must tell the
// same.
Advice ForRankTest(const LookIndex& job, std::vector<int> waiting) {
  std::erase_if(waiting, [&](int index) { return !job.thread(index).branches; });
  // Ranks that differed in an earlier call have since moved on.
  const auto differed = [&](int index) {
    return job.StatusOf(index) != nullptr && job.StatusOf(index)->differs_at != 0;
  };
  if (waiting.empty() || std::ranges::any_of(waiting, differed)) return {};
  GroupMembers members(job.look());
  const GroupWait& own = *job.Awaited(waiting[0])->in_group;
  std::optional<Parting> agreed;
  for (const int index : waiting) {
    const GroupWait& theirs = *job.Awaited(index)->in_group;
    if (!members.Has(own.group, theirs.rank)) continue;
    const std::optional<Parting> parting = PartingOf(job.thread(waiting[0]), job.thread(index));
    if (!parting) continue;
    // Senders and receivers are meant to differ.
    const auto calls_alone = [&](const GroupWait& caller, const GroupWait& other) {
      return !IsTransfer(caller.operation) && members.Has(caller.group, other.rank) && !members.HasIssuedMore(caller);
    };
    const bool by_first = parting->first_is_under && calls_alone(own, theirs);
    const bool by_second = parting->second_is_under && calls_alone(theirs, own);
    // Where each side of the test makes the same call, it is the arguments that differ.
    const bool same_call = parting->first_is_under && parting->second_is_under && own.group == theirs.group &&
                           own.operation.kind == theirs.operation.kind;
    if ((!by_first && !by_second) || same_call || (agreed && agreed->test != parting->test)) return {};
    if (!agreed || !parting->certain) agreed = parting;
  }
  if (!agreed) return {};
  return {agreed->certain ? "branch_parts_ranks" : "branch_may_part_ranks", {agreed->test}};
}

}  // namespace

Advice ForDifferentPaths(const LookIndex& job, const Cause& cause) {
  const std::vector<int> waiting = WaitingRanks(job, cause);
  const auto in_backward = [&](int index) { return IsIn(FrameRole::kBackward, job.thread(index)); };
  if (std::ranges::any_of(waiting, [&](int index) { return job.thread(index).unreduced && !in_backward(index); })) {
    return {"ddp_unused_parameters"};
  }
  if (Advice advice = ForRankTest(job, waiting); !advice.empty()) return advice;
  const auto backward = std::ranges::count_if(waiting, in_backward);
  if (backward == 0) return {};
  if (backward == std::ssize(waiting)) {
    return {"backward_passes_differ"};
  }
  // Ranks that have run out of batches usually go on to a barrier.
  const bool rest_at_barrier = std::ranges::all_of(waiting, [&](int index) {
    return in_backward(index) || job.Awaited(index)->in_group->operation.kind == CollectiveKind::kBarrier;
  });
  const bool in_ddp =
      std::ranges::any_of(waiting, [&](int index) { return IsIn(FrameRole::kReducesGradients, job.thread(index)); });
  if (in_ddp && (rest_at_barrier || 2 * backward < std::ssize(waiting))) return {"ddp_uneven_inputs"};
  return {"some_ranks_in_backward"};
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

Advice ForLateRank(const LookIndex& job, const Cause& cause) {
  const std::vector<int> waiting = WaitingRanks(job, cause);
  const Thread& late = job.thread(cause.culprits[0]);
  const bool finished = late.task && late.task->excused_by_progress;
  return finished && std::ranges::any_of(
                         waiting, [&](int index) { return IsIn(FrameRole::kReducesGradients, job.thread(index)); })
             ? Advice{"ddp_uneven_inputs"}
             : Advice();
}

}  // namespace torchbpf
