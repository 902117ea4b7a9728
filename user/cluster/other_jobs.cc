#include "cluster/other_jobs.h"

#include <algorithm>
#include <limits>
#include <map>
#include <numeric>
#include <set>

#include "analysis/wait_graph.h"
#include "cluster/connection_ends.h"
#include "cluster/known_processes.h"

namespace torchbpf {
namespace {

constexpr int64_t kClocksAgreeWithin = 60;  // Seconds.
constexpr int64_t kTimesAreRoundedTo = 2;

// Snapshots that connections join.
struct Connected {
  std::vector<int> snapshots;
  int64_t start = std::numeric_limits<int64_t>::max();
  int64_t end = 0;
  bool incidents = true;
  bool has_ranks = false;
  bool has_stray_rank = false;  // A process that was started as a rank, of a job that it does not name.
  std::set<std::string> hosts;
  std::set<std::string> users;
  std::set<std::string> slurm_jobs;
  std::set<std::string> places;  // Its stores, and its jobs' ids on their hosts.
  // By the port of the store and the number of the rank: when its process started, on its host's own clock.
  std::map<std::pair<int, int>, Nanos> ranks;

  void Add(int index, const Snapshot& snapshot) {
    const Inspection& inspection = snapshot.inspections.back();
    snapshots.push_back(index);
    start = std::min(start, StartOfJob(snapshot));
    end = std::max(end, snapshot.unix_time);
    hosts.insert(snapshot.host);
    has_ranks = has_ranks || !inspection.ranks.empty();
    incidents = incidents && snapshot.job;
    if (!snapshot.job) return;
    const auto add_store = [&](const StoreId& store) {
      if (!store.empty()) places.insert(store.SameOnEveryHost() ? store.name() : snapshot.host + " " + store.name());
    };
    users.insert(snapshot.job->user);
    places.insert(snapshot.host + " " + snapshot.job->id);
    slurm_jobs.insert(snapshot.job->slurm_job);
    for (const Rank& rank : inspection.ranks) {
      add_store(rank.job);
      const auto process = std::ranges::find(inspection.processes, rank.pid, &Process::pid);
      if (rank.state == Rank::State::kLive && process != inspection.processes.end()) {
        ranks[{rank.job.port().value_or(0), rank.rank}] = process->start_ns;
      }
    }
    for (const Resource& resource : inspection.resources) {
      if (resource.belief) add_store(resource.belief->store);
    }
    for (const Process& process : inspection.processes) {
      slurm_jobs.insert(process.slurm_job);
      if (process.claim) add_store(process.claim->job);
      has_stray_rank = has_stray_rank || (process.claim && process.claim->job.empty());
    }
    slurm_jobs.erase("");
  }
};

bool HaveOneInCommon(const std::set<std::string>& left, const std::set<std::string>& right) {
  return std::ranges::any_of(left, [&](const std::string& name) { return right.contains(name); });
}

// As two starts of one job have.
bool HaveOneRankTwice(const Connected& left, const Connected& right) {
  return std::ranges::any_of(left.ranks, [&](const auto& rank) {
    return right.ranks.contains(rank.first) && !IsSameStart(right.ranks.at(rank.first), rank.second);
  });
}

bool AreOneJob(const Connected& left, const Connected& right) {
  if (HaveOneRankTwice(left, right)) return false;
  if (!left.slurm_jobs.empty() && !right.slurm_jobs.empty()) return HaveOneInCommon(left.slurm_jobs, right.slurm_jobs);
  return HaveOneInCommon(left.users, right.users) &&
         (HaveOneInCommon(left.places, right.places) || (left.has_ranks && right.has_stray_rank) ||
          (right.has_ranks && left.has_stray_rank));
}

std::vector<Connected> JoinByConnections(const std::vector<Snapshot>& snapshots) {
  const ConnectionEnds all_ends(snapshots);
  Edges edges(snapshots.size());
  for (size_t index = 0; index < snapshots.size(); ++index) {
    for (const Connection& near : snapshots[index].inspections.back().connections) {
      for (const ConnectionEnds::End& far : all_ends.FarEndsOf(index, near)) edges[index].push_back(far.snapshot);
    }
  }
  std::vector<Connected> all;
  std::vector<bool> open(snapshots.size(), true);
  for (int first = 0; first < std::ssize(snapshots); ++first) {
    if (!open[first]) continue;
    Connected& joined = all.emplace_back();
    for (const int index : Reachable(edges, {first}, open)) {
      open[index] = false;
      joined.Add(index, snapshots[index]);
    }
  }
  return all;
}

Nanos LengthOfRecording(const Snapshot& snapshot) {
  const std::vector<Timeline>& timelines = snapshot.inspections.back().timelines;
  return timelines.empty() ? 0 : std::reduce(timelines[0].durations_ns.begin(), timelines[0].durations_ns.end());
}

// One pace is made of different ranks on different hosts, or of what was recorded at the same time.
void AddEarlierRecordings(const std::vector<Snapshot>& snapshots, std::vector<LeftOut>& left_out) {
  constexpr int kNoRank = -1;
  std::vector<size_t> order;
  for (size_t index = 0; index < snapshots.size(); ++index) {
    if (LengthOfRecording(snapshots[index]) > 0 && std::ranges::count(left_out, index, &LeftOut::snapshot) == 0) {
      order.push_back(index);
    }
  }
  std::ranges::stable_sort(order, std::greater(), [&](size_t index) {
    return std::pair(snapshots[index].unix_time, snapshots[index].inspections.back().time_ns);
  });
  std::map<std::string, Nanos> hosts;  // When the newest of each was taken, on that host's clock.
  std::map<int, int64_t> ranks;        // The same by the wall clock.
  for (const size_t index : order) {
    const Snapshot& snapshot = snapshots[index];
    const Inspection& last = snapshot.inspections.back();
    const Nanos length = LengthOfRecording(snapshot);
    std::vector<int> own;
    for (const Rank& rank : last.ranks) {
      if (rank.state == Rank::State::kLive) own.push_back(rank.rank);
    }
    if (own.empty()) own.push_back(kNoRank);
    const bool earlier =
        (hosts.contains(snapshot.host) && std::abs(hosts.at(snapshot.host) - last.time_ns) >= length) ||
        std::ranges::any_of(own, [&](int rank) {
          return ranks.contains(rank) && ranks.at(rank) - snapshot.unix_time > length / kSecond + kClocksAgreeWithin;
        });
    if (earlier) {
      left_out.push_back({index, "an earlier recording"});
      continue;
    }
    hosts.try_emplace(snapshot.host, last.time_ns);
    for (const int rank : own) ranks.try_emplace(rank, snapshot.unix_time);
  }
}

// Only incidents are told apart by more than their times.
bool MayBeOfSeveralJobs(const std::vector<Snapshot>& snapshots) {
  int64_t last_start = 0;
  for (const Snapshot& snapshot : snapshots) last_start = std::max(last_start, StartOfJob(snapshot));
  return std::ranges::any_of(snapshots, [&](const Snapshot& snapshot) {
    return snapshot.job || snapshot.unix_time + kTimesAreRoundedTo < last_start;
  });
}

std::vector<LeftOut> OfOtherJobs(const std::vector<Snapshot>& snapshots) {
  const std::vector<Connected> all = JoinByConnections(snapshots);
  const Connected& newest = *std::ranges::max_element(all, {}, &Connected::end);
  std::vector<LeftOut> left_out;
  for (const Connected& other : all) {
    const bool one_clock = HaveOneInCommon(other.hosts, newest.hosts);
    const bool earlier = other.end + (one_clock ? kTimesAreRoundedTo : kClocksAgreeWithin) < newest.start;
    if (&other == &newest || (!earlier && (!other.incidents || !newest.incidents || AreOneJob(other, newest)))) {
      continue;
    }
    for (const int index : other.snapshots) {
      left_out.push_back(
          {static_cast<size_t>(index),
           earlier ? "from before the job of the newest snapshot started" : "of another job than the newest incident",
           earlier && !one_clock && other.has_ranks && !newest.has_ranks});
    }
  }
  return left_out;
}

}  // namespace

int64_t StartOfJob(const Snapshot& snapshot) {
  const Inspection& inspection = snapshot.inspections.back();
  Nanos start = inspection.time_ns;
  for (const Process& process : inspection.processes) start = std::min(start, process.start_ns);
  return snapshot.unix_time - (inspection.time_ns - start) / kSecond;
}

std::vector<LeftOut> FindOtherJobs(const std::vector<Snapshot>& snapshots) {
  std::vector<LeftOut> left_out = MayBeOfSeveralJobs(snapshots) ? OfOtherJobs(snapshots) : std::vector<LeftOut>();
  AddEarlierRecordings(snapshots, left_out);
  return left_out;
}

}  // namespace torchbpf
