#include "cluster/one_job.h"

#include "analysis/wait_graph.h"
#include "cluster/known_processes.h"
#include "cluster/unjoined_ranks.h"

namespace torchbpf {

std::vector<int> SnapshotsOfOneJob(std::vector<Snapshot> snapshots, int index) {
  JobNames names = NameJobs(snapshots, ConnectionEnds(snapshots));
  AddUnjoinedRanks(snapshots, names);
  Edges ties(snapshots.size());
  std::map<StoreId, int> first_of_job;
  // Several `run`s of one host each see all of its ranks.
  KnownProcesses known;
  for (int one = 0; one < std::ssize(snapshots); ++one) {
    const auto tie = [&](int first) {
      ties[one].push_back(first);
      ties[first].push_back(one);
    };
    for (const auto& [own_name, job] : names[one]) tie(first_of_job.try_emplace(job, one).first->second);
    for (const Process& process : snapshots[one].inspections.back().processes) {
      tie(known.Find(snapshots[one].host, process).value_or(one));
      known.Add(snapshots[one].host, process, one);
    }
  }
  return Reachable(ties, {index}, std::vector<bool>(snapshots.size(), true));
}

}  // namespace torchbpf
