#include "cluster/unjoined_ranks.h"

#include <algorithm>
#include <set>

#include "analysis/user_code.h"
#include "base/files.h"

namespace torchbpf {
namespace {

struct Forming {
  std::set<StoreId> stores;
  std::set<std::string> scripts;
  std::set<int> missing;
};

std::string ScriptOf(const Look& look, int pid) {
  const auto main = std::ranges::find(look.threads, pid, &Thread::tid);
  if (main == look.threads.end() || !main->stack) return "";
  const auto outermost = std::find_if(main->stack->rbegin(), main->stack->rend(), [](const Frame& frame) {
    return frame.user || (frame.python && frame.file != "<string>" && IsUserSource(frame.file, {}));
  });
  return outermost != main->stack->rend() ? outermost->file : "";
}

// The jobs in which someone waits for others to join.
std::map<StoreId, Forming> FormingJobs(const std::vector<Snapshot>& snapshots, const JobNames& names) {
  std::map<StoreId, Forming> jobs;
  std::set<std::pair<const Forming*, const int*>> counted;
  for (size_t index = 0; index < snapshots.size(); ++index) {
    const Look& look = snapshots[index].looks.back();
    for (const Thread& thread : look.threads) {
      const std::optional<GroupWait>& wait =
          thread.wait ? look.resources[thread.wait->resource].in_group : std::nullopt;
      if (!wait || !wait->joining) continue;
      const Group& group = look.groups[wait->group];
      Forming& job = jobs[names[index].at(group.job)];
      job.stores.insert(group.job);
      job.scripts.insert(ScriptOf(look, thread.pid));
      if (counted.emplace(&job, group.ranks.begin()).second) job.missing.insert(group.ranks.begin(), group.ranks.end());
    }
  }
  for (size_t index = 0; index < snapshots.size(); ++index) {
    for (const Rank& rank : snapshots[index].looks.back().ranks) {
      const auto job = jobs.find(names[index].at(rank.job));
      if (job != jobs.end() && rank.state == Rank::State::kLive) job->second.missing.erase(rank.rank);
    }
  }
  return jobs;
}

bool Fits(const Look& look, const Process& process, const Forming& job) {
  const Claim& claim = *process.claim;
  if (!job.missing.contains(claim.rank)) return false;
  if (claim.job.empty()) {
    const std::string script = ScriptOf(look, process.pid);
    return !script.empty() && job.scripts.contains(script);
  }
  return std::ranges::any_of(job.stores, [&](const StoreId& store) {
    const bool alike = (store.kind() == StoreKind::kLoopback) == (claim.job.kind() == StoreKind::kLoopback);
    return alike ? store.SameOnEveryHost() && store == claim.job : store.MayBe(claim.job);
  });
}

}  // namespace

void AddUnjoinedRanks(std::vector<Snapshot>& snapshots, JobNames& names) {
  const std::map<StoreId, Forming> jobs = FormingJobs(snapshots, names);
  std::map<std::pair<StoreId, int>, std::vector<std::pair<size_t, int>>> claimants;
  for (size_t index = 0; index < snapshots.size(); ++index) {
    const Look& look = snapshots[index].looks.back();
    for (const Process& process : look.processes) {
      std::vector<StoreId> fitting;
      for (const auto& [name, job] : jobs) {
        if (process.claim && Fits(look, process, job)) fitting.push_back(name);
      }
      if (fitting.size() == 1) claimants[{fitting[0], process.claim->rank}].emplace_back(index, process.pid);
    }
  }
  for (const auto& [place, processes] : claimants) {
    if (processes.size() != 1) continue;
    const auto [index, pid] = processes[0];
    names[index][place.first] = place.first;
    for (Look& look : snapshots[index].looks) {
      look.ranks.push_back({place.first, place.second, Rank::State::kLive, pid});
    }
  }
}

}  // namespace torchbpf
