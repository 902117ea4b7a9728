#include "cluster/duplicate_jobs.h"

#include <algorithm>
#include <set>

#include "absl/container/flat_hash_map.h"
#include "cluster/known_processes.h"
#include "snapshot/subset.h"

namespace torchbpf {
namespace {

struct Sighting {
  size_t snapshot = 0;
  std::vector<const Process*> processes;
  ptrdiff_t ranks = 0;
  Nanos time_ns = 0;  // Those of one process are on one clock, which no one sets.
};

std::vector<Sighting> SightingsIn(const Inspection& inspection, size_t snapshot) {
  absl::flat_hash_map<int, absl::string_view> job_of;
  absl::flat_hash_map<absl::string_view, ptrdiff_t> ranks_of;
  for (const Rank& rank : inspection.ranks) {
    job_of[rank.pid] = rank.job.name();
    ranks_of[rank.job.name()] += static_cast<int>(rank.state != Rank::State::kUnseen);
  }
  std::vector<Sighting> sightings;
  for (std::vector<const Process*>& processes : JobsIn(inspection)) {
    Sighting& sighting = sightings.emplace_back(Sighting{snapshot, std::move(processes), 0, inspection.time_ns});
    for (const Process* process : sighting.processes) {
      if (job_of.contains(process->pid)) sighting.ranks = std::max(sighting.ranks, ranks_of[job_of[process->pid]]);
    }
  }
  return sightings;
}

}  // namespace

void DropDuplicateJobs(std::vector<Snapshot>& snapshots) {
  std::vector<Sighting> sightings;
  for (size_t index = 0; index < snapshots.size(); ++index) {
    std::ranges::move(SightingsIn(snapshots[index].inspections.back(), index), std::back_inserter(sightings));
  }
  std::ranges::stable_sort(sightings, std::greater(),
                           [](const Sighting& sighting) { return std::pair(sighting.ranks, sighting.time_ns); });

  KnownProcesses taken;
  std::vector<std::set<int>> kept(snapshots.size());
  std::vector<bool> whole(snapshots.size(), true);
  for (const Sighting& sighting : sightings) {
    const std::string& host = snapshots[sighting.snapshot].host;
    if (std::ranges::any_of(sighting.processes,
                            [&](const Process* one) { return taken.Find(host, *one).has_value(); })) {
      whole[sighting.snapshot] = false;
      continue;
    }
    for (const Process* process : sighting.processes) {
      taken.Add(host, *process, static_cast<int>(sighting.snapshot));
      kept[sighting.snapshot].insert(process->pid);
    }
  }
  std::vector<Snapshot> left;
  for (size_t index = 0; index < snapshots.size(); ++index) {
    Snapshot rest = whole[index] ? std::move(snapshots[index]) : Subset(snapshots[index], kept[index]);
    if (rest.inspections.size() >= 2) left.push_back(std::move(rest));
  }
  if (!left.empty()) snapshots = std::move(left);
}

}  // namespace torchbpf
