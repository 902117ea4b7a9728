#include "analysis/mismatches.h"

#include <algorithm>
#include <map>
#include <set>
#include <span>

#include "absl/container/btree_map.h"
#include "absl/strings/str_cat.h"
#include "analysis/operations.h"
#include "base/rank_text.h"
#include "base/sort_by_key.h"

namespace torchbpf {
namespace {

// While data still flows, which of two running operations has which number is only a guess.
constexpr Nanos kAtRest = 100 * kMillisecond;
constexpr int64_t kOperationsBefore = 3;

Operation WithoutCall(Operation operation) {
  operation.called = {};
  operation.site = {};
  return operation;
}

// Ranks do not differ by what is known of only some of them, so a call is left out unless all or none have it. That is,
// unless those that have it disagree.
void DropOneSidedCalls(std::vector<RankHistory>& histories) {
  struct Calls {
    std::set<std::pair<std::string, std::string>> known;
    bool some_unknown = false;
  };
  std::map<Operation, Calls> calls;
  for (const RankHistory& history : histories) {
    for (const Operation& operation : history.operations) {
      Calls& of_it = calls[WithoutCall(operation)];
      if (operation.called.empty() && operation.site.empty()) {
        of_it.some_unknown = true;
      } else {
        of_it.known.emplace(operation.called, operation.site);
      }
    }
  }
  for (RankHistory& history : histories) {
    for (Operation& operation : history.operations) {
      const Calls& of_it = calls[WithoutCall(operation)];
      if (of_it.some_unknown && of_it.known.size() == 1) operation = WithoutCall(operation);
    }
  }
}

// In the order of their ranks.
std::vector<RankHistory> FoldHistories(std::vector<RankHistory> histories) {
  std::map<std::vector<Operation>, std::vector<int>> ranks_by_history;
  for (RankHistory& history : histories) {
    std::ranges::copy(history.ranks, std::back_inserter(ranks_by_history[std::move(history.operations)]));
  }
  histories.clear();
  for (auto& [operations, ranks] : ranks_by_history) {
    std::ranges::sort(ranks);
    histories.push_back({ranks, operations});
  }
  std::ranges::sort(histories, {}, &RankHistory::ranks);
  return histories;
}

}  // namespace

std::vector<Cause> FindMismatches(const InspectionIndex& job) {
  std::map<int, std::vector<int>> waiters_by_group;
  for (int index = 0; index < job.size(); ++index) {
    const Resource* resource = job.Awaited(index);
    if (resource != nullptr && resource->in_group && job.SeenTwice(index)) {
      waiters_by_group[resource->in_group->group].push_back(index);
    }
  }
  const auto wait_of = [&](int index) -> const GroupWait& { return *job.Awaited(index)->in_group; };

  std::vector<Cause> causes;
  for (auto& [group, waiters] : waiters_by_group) {
    const auto differs = [&](int index) {
      const OperationStatus* status = job.StatusOf(index);
      return status != nullptr && !status->odd_ranks.empty() &&
             job.Waited(index) >= (status->certain ? kAtRest : job.threshold());
    };
    if (std::ranges::none_of(waiters, differs)) continue;
    // What comes after the first difference follows from it.
    SortByKey(waiters, [&](int index) { return wait_of(index).operation.sequence; });
    const auto first = std::ranges::find_if(waiters, differs);
    Cause cause{.kind = FindingKind::kMismatch, .evidence = {*first}};
    absl::btree_map<int, int> thread_of_rank;
    for (const int index : waiters) {
      cause.waiters.push_back(index);
      thread_of_rank.try_emplace(wait_of(index).rank, job.OnBehalfOf(index));
    }
    for (const int rank : job.StatusOf(*first)->odd_ranks) {
      const int thread = thread_of_rank.contains(rank)
                             ? thread_of_rank[rank]
                             : job.FindThread(job.PidOfRank(job.inspection().groups[group].job, rank));
      if (thread >= 0) cause.culprits.push_back(thread);
    }
    if (!cause.culprits.empty()) causes.push_back(std::move(cause));
  }
  return causes;
}

GroupWait WhereRanksDiffer(const InspectionIndex& job, int index) {
  GroupWait wait = *job.Awaited(index)->in_group;
  const int64_t earlier = job.StatusOf(index)->differs_at;
  if (earlier != 0) wait.operation = *CampsAt(job.inspection().groups[wait.group], earlier).at(0).operation;
  return wait;
}

std::string ContrastCalls(const InspectionIndex& job, const GroupWait& wait) {
  std::vector<Camp> camps = CampsAt(job.inspection().groups[wait.group], wait.operation.sequence);
  if (camps.size() < 2) return "";
  std::ranges::stable_sort(camps, {}, [](const Camp& camp) { return camp.ranks.size(); });
  const Operation& odd = *camps.front().operation;
  const Operation& usual = *camps.back().operation;
  const bool alike = odd.kind == usual.kind || CallName(odd) == CallName(usual);
  const auto text = [&](const Operation& one) { return OperationName(one) + (alike ? OperationDetails(one) : ""); };
  return absl::StrCat(text(odd), " against ", text(usual));
}

std::vector<RankHistory> HistoriesAround(const InspectionIndex& job, const GroupWait& wait) {
  const std::vector<Member>& members = job.inspection().groups[wait.group].members;
  // Only as far back as every rank's record goes, or ranks would differ by when we began to watch them.
  int64_t from = wait.operation.sequence - kOperationsBefore;
  for (const Member& member : members) {
    from = std::max(from, member.recent.empty() ? wait.operation.sequence
                                                : std::min(member.recent.begin()->sequence, wait.operation.sequence));
  }
  std::vector<RankHistory> histories;
  for (HistoryClass& alike : ClassesByHistory(job.inspection().groups[wait.group])) {
    const Member& member = *alike.first;
    std::map<int64_t, Operation> by_sequence;
    for (const std::span<const Operation> operations : {std::span(member.recent), std::span(member.pending)}) {
      for (const Operation& operation : operations) {
        if (operation.sequence >= from && operation.sequence <= wait.operation.sequence + 1) {
          by_sequence[operation.sequence] = operation;
        }
      }
    }
    std::vector<Operation> history;
    history.reserve(by_sequence.size());
    for (auto& [sequence, operation] : by_sequence) history.push_back(std::move(operation));
    histories.push_back({std::move(alike.ranks), std::move(history)});
  }
  histories = FoldHistories(std::move(histories));
  DropOneSidedCalls(histories);
  return FoldHistories(std::move(histories));
}

}  // namespace torchbpf
