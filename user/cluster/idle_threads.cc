#include "cluster/idle_threads.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"

namespace torchbpf {
namespace {

bool OnlyAwaitsWork(const Inspection& inspection, const Thread& thread) {
  if (!thread.library_thread || !thread.wait || thread.task || thread.result || !thread.provides.empty()) return false;
  const Resource& resource = inspection.resources[thread.wait->resource];
  Wait wait = *thread.wait;
  ApplyOutlook(resource.kind.row().outlook, wait);
  return wait.idle && !wait.must_end && !wait.request && !resource.in_group && !resource.on_device &&
         resource.needs.empty() && thread.stack && std::ranges::none_of(*thread.stack, &Frame::python);
}

// Leaves in `tids` those that may be folded as far as this inspection goes.
void KeepFoldable(const Inspection& inspection, absl::flat_hash_set<int>& tids) {
  absl::flat_hash_set<int> ranks;
  for (const Rank& rank : inspection.ranks) ranks.insert(rank.pid);
  for (const Thread& thread : inspection.threads) {
    // A wait for another process ties that to the job.
    const auto is_tied_anyway = [&](const Party& party) { return party.pid == 0 || ranks.contains(party.pid); };
    if (!ranks.contains(thread.pid) || !OnlyAwaitsWork(inspection, thread) ||
        !std::ranges::all_of(inspection.resources[thread.wait->resource].parties, is_tied_anyway)) {
      tids.erase(thread.tid);
    }
    tids.erase(thread.runs_on);
  }
  for (const Resource& resource : inspection.resources) {
    for (const Party& party : resource.parties) tids.erase(party.tid);
  }
  for (const Group& group : inspection.groups) {
    for (const Member& member : group.members) tids.erase(member.issuer_tid);
  }
}

// The lists are made anew, so that the memory of the old ones serves the next snapshot.
void Fold(const absl::flat_hash_set<int>& tids, Inspection& inspection) {
  inspection.folded_threads +=
      static_cast<int>(std::erase_if(inspection.threads, [&](const Thread& one) { return tids.contains(one.tid); }));
  inspection.threads.shrink_to_fit();
  constexpr int kUnused = -1;
  std::vector<int> places(inspection.resources.size(), kUnused);
  for (const Thread& thread : inspection.threads) {
    if (thread.wait) places[thread.wait->resource] = 0;
  }
  std::vector<Resource> kept;
  kept.reserve(std::ranges::count(places, 0));
  for (size_t index = 0; index < places.size(); ++index) {
    if (places[index] == kUnused) continue;
    places[index] = static_cast<int>(kept.size());
    kept.push_back(std::move(inspection.resources[index]));
  }
  inspection.resources = std::move(kept);
  for (Thread& thread : inspection.threads) {
    if (thread.wait) thread.wait->resource = places[thread.wait->resource];
  }
}

}  // namespace

void FoldIdleThreads(Snapshot& snapshot) {
  std::vector<Inspection>& inspections = snapshot.inspections;
  inspections.erase(inspections.begin(), inspections.end() - 2);
  // Only those of the last inspection are used.
  inspections[0].connections = std::vector<Connection>();
  for (Thread& thread : inspections[0].threads) thread.branches.reset();
  // `slow` adds up the time of all threads.
  if (!inspections[1].timelines.empty()) return;
  absl::flat_hash_set<int> tids;
  for (const Thread& thread : inspections[1].threads) tids.insert(thread.tid);
  for (const Inspection& inspection : inspections) KeepFoldable(inspection, tids);
  for (Inspection& inspection : inspections) Fold(tids, inspection);
}

}  // namespace torchbpf
