#include "cluster/stale_ranks.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/id_set.h"
#include "base/rank_text.h"
#include "snapshot/rank_index.h"
#include "snapshot/unseen.h"

namespace torchbpf {
namespace {

// The root of a broadcast on a GPU can finish a few before the others have begun them.
constexpr int64_t kMostAhead = 8;

}  // namespace

// NCCL's ranks keep sending each other signs of life, so bytes say nothing of the jobs that use it. That goes
// on after a rank has left its group and has no communicator any more.
std::set<int> StaleByBytes(const std::vector<Snapshot>& snapshots, const ConnectionEnds& all_ends, Nanos threshold) {
  IdSet waits_long;
  IdSet on_device;
  for (const Snapshot& snapshot : snapshots) {
    const Inspection& inspection = snapshot.inspections.back();
    for (const Thread& thread : inspection.threads) {
      if (WaitForRanks(inspection, thread) >= threshold / 2) waits_long.Add(thread.pid);
    }
    for (const Device& device : inspection.devices) on_device.Add(device.pid);
  }
  const auto counts = [&](const Connection& end) {
    return end.use == Connection::Use::kRanks && !on_device.Has(end.pid);
  };
  std::set<int> pids;
  for (size_t index = 0; index < snapshots.size(); ++index) {
    for (const Connection& near : snapshots[index].inspections.back().connections) {
      if (!counts(near)) continue;
      for (const auto& [snapshot, far] : all_ends.FarEndsOf(index, near)) {
        // What two moving ranks send each other does not change what they owe to those that wait.
        if (counts(*far) && IsStale(near, *far) && (waits_long.Has(near.pid) || waits_long.Has(far->pid))) {
          pids.insert(near.pid);
        }
      }
    }
  }
  return pids;
}

// No one finishes a collective before all have issued it.
std::set<int> StaleByCounts(const Inspection& inspection) {
  std::set<int> pids;
  const RankIndex ranks(inspection.ranks);
  for (const Group& group : inspection.groups) {
    if (!group.on_device || !group.exact) continue;
    int64_t finished = 0;
    for (const Member& member : group.members) {
      if (member.completion_unknown || member.issued <= finished) continue;
      int64_t done = member.issued;
      for (const Operation& pending : member.pending) {
        if (pending.sequence > 0) done = std::min(done, pending.sequence - 1);
      }
      finished = std::max(finished, done);
    }
    for (const Member& member : group.members) {
      if (finished > member.issued + kMostAhead) pids.insert(ranks.PidOf(group.job, member.rank));
    }
  }
  return pids;
}

void IgnoreStaleRanks(const std::set<int>& pids, Nanos threshold, Inspection& inspection) {
  std::vector<int> ranks;
  std::set<StoreId> jobs;
  for (Rank& rank : inspection.ranks) {
    if (rank.pid == 0 || !pids.contains(rank.pid)) continue;
    rank.state = Rank::State::kUnseen;
    ranks.push_back(rank.rank);
    jobs.insert(rank.job);
  }
  if (ranks.empty()) return;
  bool long_wait = false;
  for (Thread& thread : inspection.threads) {
    const std::optional<Nanos> waited = WaitForRanks(inspection, thread);
    if (pids.contains(thread.pid)) thread.task.reset();
    if (waited && pids.contains(thread.pid)) {
      thread.wait.reset();
    } else if (waited >= threshold) {
      const Boxed<GroupWait>& wait = inspection.resources[thread.wait->resource].in_group;
      long_wait = long_wait || !wait || jobs.contains(inspection.groups[wait->group].job);
    }
  }
  inspection.gaps.push_back({.code = GapCode::kSnapshotsApart,
                             .message = absl::StrCat(FormatRanks(ranks), " moved on between one snapshot and another",
                                                     long_wait ? ". Take them again, closer together" : ""),
                             .could_hide_finding = long_wait});
}

}  // namespace torchbpf
