#include "analysis/progress.h"

#include <algorithm>
#include <limits>

#include "absl/strings/str_cat.h"
#include "analysis/analysis.h"
#include "analysis/location.h"
#include "base/id_set.h"
#include "snapshot/subset.h"

namespace torchbpf {
namespace {

// A main thread's long sleep, or its wait for a signal, is how a program that has nothing to do passes the time.
bool AwaitsTimer(const InspectionIndex& job, int index) {
  const Resource* resource = job.Awaited(index);
  return resource != nullptr && job.IsMain(index) && job.WakeupOf(index) != Wakeup::kPoll &&
         resource->kind.IsOneOf({WaitKind::kSleep, WaitKind::kSignal});
}

std::vector<AdviceLine> AdviceForStill(const InspectionIndex& job, const std::vector<int>& foreground, Nanos quiet) {
  const auto any = [&](auto test) {
    return std::ranges::any_of(foreground, [&](int index) { return test(job.thread(index)); });
  };
  std::vector<AdviceLine> advice;
  if (any([](const Thread& thread) {
        return thread.state == ThreadState::kStopped || thread.state == ThreadState::kTraced;
      })) {
    advice.push_back({Advice{"job_stopped"}});
  } else if (any([](const Thread& thread) { return thread.busy && !thread.wait; })) {
    advice.push_back({Advice{"thread_runs_without_progress"}});
  } else if (std::ranges::any_of(foreground, [&](int index) {
               return job.thread(index).loops && job.WakeupOf(index) == Wakeup::kPoll &&
                      !job.thread(index).library_thread;
             })) {
    advice.push_back({Advice{"thread_polls"}});
  } else {
    advice.push_back({Advice{"start_from_main_thread"}});
  }
  advice.push_back({quiet < job.threshold() ? Advice{"watch_longer"} : Advice{"see_stacks"}});
  return advice;
}

// Besides descent and a world of ranks, a wait ties processes into one job.
std::vector<std::vector<const Process*>> JobsOf(const InspectionIndex& job) {
  JobTies ties;
  absl::flat_hash_map<int, int> first_waiters;
  for (int index = 0; index < job.size(); ++index) {
    if (job.Awaited(index) == nullptr) continue;
    const int pid = job.thread(index).pid;
    const auto [first, is_new] = first_waiters.try_emplace(job.ResourceOf(index), pid);
    for (size_t i = 0; is_new && i < job.PartiesOf(index).size(); ++i) {
      ties.known.emplace_back(pid, job.PartiesOf(index)[i].pid);
    }
    if (!is_new) ties.known.emplace_back(pid, first->second);
  }
  return JobsIn(job.inspection(), ties);
}

class ProgressJudge {
 public:
  ProgressJudge(const JobGraph& graph, const std::vector<Finding>& findings)
      : graph_(graph),
        job_(graph.job()),
        to_work_(graph.LeadTo([&](int index) { return job_.Moves(index); })),
        to_timer_(graph.LeadTo([&](int index) { return AwaitsTimer(job_, index); })) {
    for (const int index : graph.Foreground()) foreground_[job_.thread(index).pid].push_back(index);
    for (const Finding& finding : findings) {
      for (const Entry* entry : HeldUpIn(finding)) held_up_.Add(entry->pid);
    }
  }

  std::vector<int> ForegroundOf(const JobProgress& one) const {
    std::vector<int> threads;
    for (const int pid : one.pids) std::ranges::copy(foreground_.Get(pid), std::back_inserter(threads));
    return threads;
  }

  JobProgress Judge(const std::vector<const Process*>& processes) const {
    const Process& first = *processes[0];
    JobProgress one{.host_pid = job_.inspection().HostId(first.pid),
                    .host = job_.HostOf(first.pid),
                    .title = TitleOfJob(job_.inspection(), processes)};
    for (const Process* process : processes) one.pids.push_back(process->pid);
    one.has_finding = std::ranges::any_of(one.pids, [&](int pid) { return held_up_.Has(pid); });
    const std::vector<int> foreground = ForegroundOf(one);
    // A dump has no ages, and shows neither work nor rest.
    if (std::ranges::all_of(foreground, [&](int index) { return job_.FromDump(index); })) return one;
    one.quiet_ns = std::numeric_limits<Nanos>::max();
    for (const int index : foreground) one.quiet_ns = std::min(one.quiet_ns, job_.Quiet(index));
    if (std::ranges::any_of(one.pids,
                            [&](int pid) { return job_.RanksMove(pid) || to_work_[graph_.NodeOfProcess(pid)]; })) {
      one.state = ProgressState::kMoving;
    } else if (!one.has_finding && std::ranges::all_of(foreground, [&](int index) { return Rests(index); })) {
      one.state = ProgressState::kIdle;
    }
    return one;
  }

 private:
  bool Rests(int index) const {
    const Thread& thread = job_.thread(index);
    if (!thread.wait) return !job_.IsMain(index) && !thread.busy;
    return !job_.Expects(index, Expectation::kOwed) &&
           (!job_.IsMain(index) || graph_.LeadsToInput(index) || to_timer_[index]);
  }

  const JobGraph& graph_;
  const InspectionIndex& job_;
  const std::vector<bool> to_work_;
  const std::vector<bool> to_timer_;
  IdMap<absl::InlinedVector<int, 4>> foreground_;  // By pid.
  IdSet held_up_;                                  // Pids.
};

// The job whose state is that of the whole report: the one that has been still for longest, or else one that moves. A
// stray helper, which is no rank and runs none of the user's code, counts only if there is nothing else.
const JobProgress& MostTelling(const InspectionIndex& job, const std::vector<JobProgress>& jobs) {
  const auto is_own = [&](int pid) {
    return job.RankOf(pid) ||
           std::ranges::any_of(job.ThreadsOf(pid), [&](int index) { return job.RunsUserCode(index); });
  };
  std::vector<std::tuple<bool, bool, bool, Nanos>> weights;
  weights.reserve(jobs.size());
  for (const JobProgress& one : jobs) {
    const bool still = one.state == ProgressState::kStill;
    const bool moving = one.state == ProgressState::kMoving;
    weights.emplace_back(moving || one.has_finding || std::ranges::any_of(one.pids, is_own), still, moving,
                         still ? one.quiet_ns : -one.quiet_ns);
  }
  return jobs[std::ranges::max_element(weights) - weights.begin()];
}

ProcessProgress ProgressOfProcess(const JobGraph& graph, int pid) {
  const InspectionIndex& job = graph.job();
  ProcessProgress process{.ranks_move = job.RanksMove(pid)};
  if (const int main = job.FindThread(pid); main >= 0) {
    process.quiet_ns = job.Quiet(main);
    process.active = job.RankOf(pid) && job.ActivityOf(main) != Activity::kIdle;
    process.awaits_requests = AwaitsRequests(graph, main);
  }
  for (const int index : job.ThreadsOf(pid)) {
    if (!job.Expects(index, Expectation::kOwed)) continue;
    const Nanos age = job.AgeOfWait(index);
    const Resource& resource = *job.Awaited(index);
    process.longest_wait_ns = std::max(process.longest_wait_ns, age);
    if (resource.in_group || resource.on_device) process.rank_wait_ns = std::max(process.rank_wait_ns, age);
    if (resource.in_group) {
      process.group_waits.push_back(
          {job.inspection().groups[resource.in_group->group].name, age, OnlyReceives(job, index)});
    }
  }
  return process;
}

// Such a wait may be a hang or the work of a library's threads, so it must not pass for health.
void AddUnfollowedWaits(const JobGraph& graph, const std::vector<int>& foreground, Report& report) {
  const InspectionIndex& job = graph.job();
  const auto is_unfollowed = [&](int index) {
    return job.RunsUserCode(index) && job.Expects(index, Expectation::kUnknown) &&
           job.Quiet(index) >= job.threshold() && !job.Awaited(index)->searched &&
           job.WakeupOf(index) != Wakeup::kPoll &&
           (job.PartiesOf(index).empty() || job.Awaited(index)->kind == WaitKind::kAwait);
  };
  const std::vector<bool> held_up = ReachableSet(Reversed(graph.chains()), job.ThreadsWhere(is_unfollowed));
  for (const int index : foreground) {
    if (!job.IsMain(index) || !job.RunsUserCode(index) || !held_up[index]) continue;
    const int pid = job.inspection().HostId(job.thread(index).pid);
    Gap& gap = report.gaps.emplace_back(
        Gap{GapCode::kWaitNotFollowed,
            absl::StrCat("the main thread of pid ", pid, " is held up by a wait that torchbpf cannot follow"), pid});
    gap.host = job.inspection().origins ? job.HostOf(job.thread(index).pid) : "";
  }
}

std::vector<Entry> ThreadsToShow(const InspectionIndex& job, Describer& describer) {
  std::vector<int> shown = job.ThreadsWhere([&](int index) { return !job.thread(index).library_thread; });
  std::stable_partition(shown.begin(), shown.end(), [&](int index) { return job.IsMain(index); });
  std::ranges::copy(describer.NeededBy(shown), std::back_inserter(shown));
  std::vector<Entry> entries;
  entries.reserve(shown.size());
  for (const int index : shown) entries.push_back(describer.DescribeThread(index));
  return entries;
}

}  // namespace

void JudgeProgress(const JobGraph& graph, Describer& describer, Report& report) {
  const InspectionIndex& job = graph.job();
  const ProgressJudge judge(graph, report.findings);
  for (const std::vector<const Process*>& processes : JobsOf(job)) {
    const auto has_threads = [&](const Process* process) { return !job.ThreadsOf(process->pid).empty(); };
    if (std::ranges::any_of(processes, has_threads)) report.jobs.push_back(judge.Judge(processes));
  }
  for (const Process& process : job.inspection().processes) {
    report.processes.insert_or_assign(report.processes.end(), process.pid, ProgressOfProcess(graph, process.pid));
  }
  Progress& progress = report.progress;
  progress.threads = ThreadsToShow(job, describer);
  if (report.jobs.empty()) {
    progress.state = ProgressState::kIdle;
    return;
  }
  const JobProgress& telling = MostTelling(job, report.jobs);
  progress.state = telling.state;
  progress.quiet_ns = telling.quiet_ns;
  if (!report.findings.empty() || job.FindProcess(telling.pids[0])->from_dump) return;
  if (progress.state == ProgressState::kMoving) {
    progress.advice = {AdviceLine{Advice{"try_slow"}}};
  } else if (progress.state == ProgressState::kStill) {
    progress.advice = AdviceForStill(job, judge.ForegroundOf(telling), progress.quiet_ns);
    AddUnfollowedWaits(graph, judge.ForegroundOf(telling), report);
  }
}

}  // namespace torchbpf
