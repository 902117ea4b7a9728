#include "daemon/job_deaths.h"

#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <tuple>
#include <utility>

#include "base/endings.h"
#include "monitor/group_timeouts.h"
#include "monitor/timing.h"
#include "snapshot/subset.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxExits = 1024;

// Programs end their own helpers with the first two, and pipelines end with the third.
bool Crashed(int status) {
  return WIFSIGNALED(status) && WTERMSIG(status) != SIGTERM && WTERMSIG(status) != SIGINT &&
         WTERMSIG(status) != SIGPIPE;
}

bool HasLess(const Inspection& inspection, const Inspection& earlier) {
  const auto ranks = [](const Inspection& one) {
    return std::ranges::count(one.ranks, Rank::State::kLive, &Rank::state);
  };
  return inspection.threads.size() < earlier.threads.size() || ranks(inspection) < ranks(earlier);
}

Snapshot InspectionsBefore(const Snapshot& history, const std::set<int>& pids, Nanos time) {
  Snapshot before = Subset(history, pids);
  // A process leaves the inspections as it starts to exit, which can be well before its exit is recorded.
  const auto too_late = [&](const Inspection& inspection, const Inspection& earlier) {
    return inspection.time_ns > time ||
           (time - inspection.time_ns < timing::kExitStatusComesWithin && HasLess(inspection, earlier));
  };
  while (before.inspections.size() > 1 && too_late(before.inspections.back(), before.inspections.end()[-2])) {
    before.inspections.pop_back();
  }
  if (before.inspections.empty()) return before;
  before.unix_time -= (history.inspections.back().time_ns - before.inspections.back().time_ns) / kSecond;
  before.threshold_ns = ThresholdFor(before.inspections.back(), pids, before.threshold_ns);
  // A job that has had one inspection still has its exits to tell.
  if (before.inspections.size() == 1) before.inspections.push_back(Inspection(before.inspections[0]));
  return before;
}

}  // namespace

void JobDeaths::OnExit(const Snapshot& history, const exit_record& record, int64_t unix_ms,
                       const ErrorReader& last_error) {
  const auto pid = static_cast<int>(record.pid);
  // One that no inspection has seen, such as the worker of a new epoch, belongs to its parent's job.
  const bool seen = members_.contains(pid);
  const auto member = members_.find(seen ? pid : static_cast<int>(record.parent_pid));
  if (member == members_.end() || !jobs_.contains(member->second.job)) return;
  KnownJob& known = jobs_.at(member->second.job);
  Exit exit = seen ? member->second.exit
                   : Exit{.pid = pid, .name = std::string(record.comm, strnlen(record.comm, sizeof record.comm))};
  const bool is_root = seen && pid == known.job.first_pid;
  const bool ended_by_job = (record.ended_by & ENDED_BY_JOB) != 0 && record.out_of_memory == 0;
  const bool failed = record.exit_code != 0 && (is_root || exit.rank);
  known.root_ended = known.root_ended || is_root;
  if (seen) members_.erase(member);

  const auto time = static_cast<Nanos>(record.time_ns);
  if (!known.death && (failed || Crashed(record.exit_code))) {
    known.death = {.job = known.job,
                   .before = InspectionsBefore(history, known.job.pids, time),
                   .since = time,
                   .unwanted = seen && !ended_by_job};
    known.death->before.job = known.job.labels;
  }
  if (!known.death) return;
  // A server that has lost a worker shuts down as it does when it is told to, and exits with 0.
  const bool taken_down = known.death->unwanted && (record.ended_by & ENDED_BY_OTHER) == 0;
  known.death->fatal = is_root ? failed || taken_down : known.death->fatal || (failed && !ended_by_job);
  exit.host = history.host;
  exit.unix_ms = unix_ms;
  exit.ending = EndingOfStatus(record.exit_code);
  exit.out_of_memory = record.out_of_memory != 0;
  std::vector<Exit>& exits = known.death->before.exits;
  if (exits.empty() && known.death->unwanted) exit.last_error = last_error(exit);
  // Threads that exit together can each take themselves for the last.
  const bool is_new = std::ranges::count(exits, pid, &Exit::pid) == 0;
  if (is_new && exits.size() < kMaxExits && (seen || Crashed(record.exit_code))) exits.push_back(std::move(exit));
  if (known.death->fatal) next_inspection_ = std::min(next_inspection_, time + timing::kInspectionAfterDeath);
}

std::vector<JobDeath> JobDeaths::OnInspection(const Inspection& inspection, const Jobs& jobs) {
  const Nanos now = inspection.time_ns;
  for (const auto& [id, job] : jobs.by_id()) {
    KnownJob& known = jobs_[id];
    // Those that have only just gone are in the inspections that a death would keep.
    std::erase_if(known.job.pids, [&](int pid) { return !members_.contains(pid) || jobs.Of(pid) != nullptr; });
    known.job.pids.insert(job.pids.begin(), job.pids.end());
    std::tie(known.job.labels, known.job.uid, known.job.first_pid, known.seen_at) =
        std::tie(job.labels, job.uid, job.first_pid, now);
  }
  for (const Process& process : inspection.processes) {
    const WatchedJob* job = jobs.Of(process.pid);
    if (job == nullptr || process.zombie) continue;
    Member& member = members_[process.pid];
    member.exit.pid = process.pid;
    member.exit.name = !process.role.empty() ? process.role : !process.title.empty() ? process.title : process.name;
    std::tie(member.job, member.seen_at) = std::tie(job->labels.id, now);
  }
  for (const Rank& rank : inspection.ranks) {
    if (members_.contains(rank.pid) && !rank.secondary) members_.at(rank.pid).exit.rank = rank.rank;
  }

  std::vector<JobDeath> over;
  next_inspection_ = kNever;
  for (auto& [id, known] : jobs_) {
    if (!known.death) continue;
    const Nanos limit = known.death->since + timing::kJobDiesWithin + timing::kWaitersDieWithin;
    const bool ended = known.seen_at < now;
    // A process leaves the inspections before its exit is recorded.
    const bool complete =
        known.root_ended && std::ranges::none_of(known.job.pids, [&](int pid) { return members_.contains(pid); });
    if ((ended && complete) || now >= limit) {
      over.push_back(*std::exchange(known.death, std::nullopt));
    } else if (known.death->fatal) {
      next_inspection_ = std::min(next_inspection_, limit);
    }
  }
  const auto forgotten = [&](Nanos seen_at) { return last_inspection_ - seen_at > timing::kJobDiesWithin; };
  std::erase_if(members_, [&](const auto& member) { return forgotten(member.second.seen_at); });
  std::erase_if(jobs_, [&](const auto& job) { return !job.second.death && forgotten(job.second.seen_at); });
  last_inspection_ = now;
  return over;
}

const JobDeath* JobDeaths::Of(const std::string& job) const {
  const auto known = jobs_.find(job);
  return known != jobs_.end() && known->second.death ? &*known->second.death : nullptr;
}

std::vector<JobDeath> JobDeaths::TakeAll() {
  std::vector<JobDeath> all;
  for (auto& [id, known] : std::exchange(jobs_, {})) {
    if (known.death) all.push_back(*std::move(known.death));
  }
  return all;
}

}  // namespace torchbpf
