#include "cluster/stale_ranks.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "base/rank_text.h"
#include "snapshot/unseen.h"

namespace torchbpf {
namespace {

// The root of a broadcast on a GPU can finish a few before the others have begun them.
constexpr int64_t kMostAhead = 8;

using Found = std::vector<std::pair<int, int>>;

// With the snapshot, the processes that have waited for other ranks for a good part of the threshold.
absl::flat_hash_set<std::pair<int, int>> LongWaiters(const std::vector<Snapshot>& snapshots, Nanos threshold) {
  absl::flat_hash_set<std::pair<int, int>> waiters;
  for (int index = 0; index < std::ssize(snapshots); ++index) {
    const Inspection& inspection = snapshots[index].inspections.back();
    for (const Thread& thread : inspection.threads) {
      if (WaitForRanks(inspection, thread) >= threshold / 2) waiters.emplace(index, thread.pid);
    }
  }
  return waiters;
}

// NCCL's ranks keep sending each other signs of life, so bytes say nothing of the jobs that use it. That goes
// on after a rank has left its group and has no communicator any more.
void FindByBytes(const std::vector<Snapshot>& snapshots, const ConnectionEnds& all_ends, Nanos threshold,
                 Found& found) {
  const absl::flat_hash_set<std::pair<int, int>> waiters = LongWaiters(snapshots, threshold);
  absl::flat_hash_set<std::pair<int, int>> on_device;
  for (int index = 0; index < std::ssize(snapshots); ++index) {
    for (const Device& device : snapshots[index].inspections.back().devices) on_device.emplace(index, device.pid);
  }
  for (int index = 0; index < std::ssize(snapshots); ++index) {
    const Inspection& inspection = snapshots[index].inspections.back();
    for (const Connection& near : inspection.connections) {
      if (near.use != Connection::Use::kRanks || on_device.contains({index, near.pid})) continue;
      for (const ConnectionEnds::End& far : all_ends.FarEndsOf(index, near)) {
        if (far.connection->use != Connection::Use::kRanks || !IsStale(near, *far.connection)) continue;
        if (on_device.contains({far.snapshot, far.connection->pid})) continue;
        // What two moving ranks send each other does not change what they owe to those that wait.
        if (waiters.contains({index, near.pid}) || waiters.contains({far.snapshot, far.connection->pid})) {
          found.emplace_back(index, near.pid);
        }
      }
    }
  }
}

// No one finishes a collective before all have issued it.
void FindByCounts(const std::vector<Snapshot>& snapshots, const JobNames& names, Found& found) {
  const auto key = [&](size_t index, const Group& group) {
    return std::tuple(names[index].at(group.job), group.name, group.layer,
                      group.ranks.empty() ? 0 : *group.ranks.begin());
  };
  absl::flat_hash_map<std::tuple<StoreId, SharedString, int, int>, int64_t> finished;
  for (size_t index = 0; index < snapshots.size(); ++index) {
    for (const Group& group : snapshots[index].inspections.back().groups) {
      if (!group.on_device || !group.exact) continue;
      int64_t& most = finished[key(index, group)];
      for (const Member& member : group.members) {
        int64_t done = member.completion_unknown ? 0 : member.issued;
        for (const Operation& pending : member.pending) {
          if (pending.sequence > 0) done = std::min(done, pending.sequence - 1);
        }
        most = std::max(most, done);
      }
    }
  }
  for (int index = 0; index < std::ssize(snapshots); ++index) {
    const Inspection& inspection = snapshots[index].inspections.back();
    std::set<std::pair<StoreId, int>> behind;
    for (const Group& group : inspection.groups) {
      for (const Member& member : group.members) {
        if (group.on_device && group.exact && finished[key(index, group)] > member.issued + kMostAhead) {
          behind.emplace(group.job, member.rank);
        }
      }
    }
    for (const Rank& rank : inspection.ranks) {
      if (behind.contains({rank.job, rank.rank})) found.emplace_back(index, rank.pid);
    }
  }
}

}  // namespace

Found FindStaleRanks(const std::vector<Snapshot>& snapshots, const JobNames& names, const ConnectionEnds& all_ends,
                     Nanos threshold) {
  Found found;
  FindByBytes(snapshots, all_ends, threshold, found);
  FindByCounts(snapshots, names, found);
  return found;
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
