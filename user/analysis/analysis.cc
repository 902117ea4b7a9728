#include "analysis/analysis.h"

#include <algorithm>
#include <future>

#include "analysis/deadlocks.h"
#include "analysis/describe.h"
#include "analysis/disagreements.h"
#include "analysis/ignored.h"
#include "analysis/line_values.h"
#include "analysis/mismatches.h"
#include "analysis/network.h"
#include "analysis/progress.h"
#include "analysis/stalls.h"
#include "analysis/why.h"
#include "analysis/work.h"

namespace torchbpf {

namespace {

// A framework's own process, such as Ray's dashboard, whose event loop waits for tasks that never end.
bool IsServiceAtRest(const InspectionIndex& job, int index) {
  return job.Awaited(index)->kind == WaitKind::kJoin &&
         std::ranges::none_of(job.ThreadsOf(job.thread(index).pid), [&](int other) { return job.RunsUserCode(other); });
}

// More than that it moves: a loop that only polls seems to, the first time that it is caught between two sleeps.
bool IsAtWork(const Inspection& before, const InspectionIndex& job) {
  constexpr int kWorksAtOneIn = 20;
  absl::flat_hash_map<int, Nanos> cpu_before;
  for (const Thread& thread : before.threads) cpu_before[thread.tid] = thread.cpu_ns;
  for (int index = 0; index < job.size(); ++index) {
    const Nanos used = job.thread(index).cpu_ns - cpu_before[job.thread(index).tid];
    if (job.RanksMove(job.thread(index).pid)) return true;
    if (job.Moves(index) && used > (job.inspection().time_ns - before.time_ns) / kWorksAtOneIn) return true;
  }
  return false;
}

bool IsInBackground(const InspectionIndex& job, const Finding& finding) {
  const std::vector<const Entry*> held_up = HeldUpIn(finding);
  return finding.kind != FindingKind::kMismatch && !held_up.empty() &&
         std::ranges::all_of(held_up, [&](const Entry* entry) {
           const int main = job.FindThread(entry->pid);
           return entry->tid != entry->pid && !entry->coroutine && main >= 0 && job.Moves(main);
         });
}

void AddLocals(const InspectionIndex& job, Report& report) {
  std::vector<std::vector<Entry>*> lists = {&report.progress.threads, &report.blocked, &report.idle, &report.active};
  for (Finding& finding : report.findings) {
    lists.insert(lists.end(), {&finding.culprits, &finding.waiters, &finding.related});
  }
  for (std::vector<Entry>* entries : lists) {
    for (Entry& entry : *entries) {
      if (!entry.gone && job.FindThread(entry.tid) >= 0) entry.locals = LocalsOf(job.thread(job.FindThread(entry.tid)));
    }
  }
}

void AddIncident(const Snapshot& snapshot, Report& report) {
  report.job = snapshot.job;
  report.captured_by = snapshot.captured_by;
  if (snapshot.exits.empty()) return;
  report.exits = snapshot.exits;
  report.unix_time = snapshot.unix_time;
  report.job_ended = true;
  report.progress.advice.clear();
}

}  // namespace

Report Analyze(Inspection before, Inspection now, Nanos threshold, const UserCode& user_code) {
  Classifier classifier(UserCodeOf(now, user_code));
  classifier.Classify(before);
  classifier.Classify(now);
  IgnoreWaits(user_code.ignored, before);
  IgnoreWaits(user_code.ignored, now);
  constexpr size_t kFewestRanksForAThread = 1024;
  const bool large = now.ranks.size() >= kFewestRanksForAThread;
  const auto policy = large ? std::launch::async : std::launch::deferred;
  std::future<LinkedInspection> linking = std::async(policy, [&] { return LinkedInspection(std::move(before)); });
  LinkedInspection linked_now(std::move(now));
  LinkedInspection linked_before = linking.get();
  const Inspection& inspection = linked_now.inspection;
  InspectionIndex job(linked_before, linked_now, threshold);
  Inspection& earlier = linked_before.inspection;
  const std::future<void> freeing = std::async(policy, [&] {
    const std::tuple freed(std::move(earlier.processes), std::move(earlier.resources), std::move(earlier.ranks),
                           std::move(earlier.groups));
  });
  const JobGraph graph(job);
  for (const int follower : FollowersOfIdleLeaders(graph)) job.Excuse(follower);
  Report report{.threshold_ns = threshold,
                .process_count = static_cast<int>(std::ranges::count(inspection.processes, false, &Process::zombie)),
                .thread_count = static_cast<int>(std::ranges::count(inspection.threads, 0, &Thread::runs_on)),
                .gaps = inspection.gaps,
                .probes = inspection.probes};
  report.thread_count += report.folded_threads = inspection.folded_threads;
  if (inspection.origins) report.hosts = inspection.origins->hosts;
  Describer describer(job);

  std::vector<bool> explained(job.size());
  const auto record = [&](const Cause& cause) {
    for (const int index : cause.culprits) explained[index] = true;
    for (const int index : cause.waiters) explained[index] = true;
    report.findings.push_back(describer.DescribeCause(cause));
    AddWhy(job, cause, classifier.rules(), report.findings.back());
    report.findings.back().in_background = IsInBackground(job, report.findings.back());
  };
  std::vector<bool> misconfigured(job.size());
  for (std::vector<Cause> causes : {FindDisagreements(job), FindDeadlocks(graph), FindMismatches(job)}) {
    for (Cause& cause : causes) {
      // Ranks that look for each other in different places also seem to have lost one another.
      if (std::ranges::any_of(cause.evidence, [&](int index) { return misconfigured[index]; })) continue;
      for (const int index : cause.evidence) misconfigured[index] = cause.disagreement != Disagreement::kNone;
      graph.AddWaiters(cause);
      record(cause);
    }
  }
  // They are not elsewhere, so collecting from other hosts would not help.
  std::erase_if(report.gaps, [&](const Gap& gap) {
    return gap.code == GapCode::kRankUnseen &&
           std::ranges::any_of(job.ThreadsOf(gap.pid), [&](int index) { return misconfigured[index]; });
  });
  std::vector<Cause> stalls = FindStalls(graph, explained);
  const std::vector<AdviceLine> behind_work = ExcuseWork(graph, describer, stalls);
  for (const Cause& cause : JoinBrokenLinks(job, std::move(stalls))) record(cause);
  std::ranges::stable_sort(report.findings, {}, [](const Finding& finding) {
    return std::tuple(finding.kind, finding.activity, -std::ssize(finding.waiters));
  });

  JudgeProgress(graph, describer, report);
  if (report.findings.empty() && !behind_work.empty()) report.progress.advice = behind_work;
  // These are doubts about threads that loop. They matter only if the job gets nowhere for no known reason.
  const auto is_doubt = [](const Gap& gap) { return gap.code == GapCode::kWithoutBpf && gap.could_hide_finding; };
  const bool moving = report.progress.state == ProgressState::kMoving;
  if (std::ranges::any_of(report.gaps, is_doubt) && (!report.findings.empty() || (moving && IsAtWork(earlier, job)))) {
    std::erase_if(report.gaps, is_doubt);
  }

  for (int index = 0; index < job.size(); ++index) {
    if (explained[index]) continue;
    const Thread& thread = job.thread(index);
    const bool idle = thread.wait && (job.IsIdle(index) || IsServiceAtRest(job, index));
    const bool blocked = (thread.wait ? thread.wait->age_ns : thread.asleep_ns) >= threshold;
    (idle ? report.idle : blocked ? report.blocked : report.active).push_back(describer.DescribeThread(index));
  }
  if (user_code.locals) AddLocals(job, report);
  report.devices = std::move(linked_now.inspection.devices);
  std::erase_if(report.devices, [&](const Device& device) {
    const Process* process = job.FindProcess(device.pid);
    return process != nullptr && process->from_dump;
  });
  for (Device& device : report.devices) device.pid = inspection.HostId(device.pid);
  if (!large) return report;
  freeing.wait();
  report.remains =
      std::make_shared<std::pair<LinkedInspection, LinkedInspection>>(std::move(linked_before), std::move(linked_now));
  return report;
}

Report Analyze(const Snapshot& snapshot, Nanos threshold, const UserCode& user_code) {
  Report report = Analyze(snapshot.inspections.at(snapshot.inspections.size() - 2), snapshot.inspections.back(),
                          threshold, user_code);
  AddIncident(snapshot, report);
  return report;
}

Report Analyze(Snapshot&& snapshot, Nanos threshold, const UserCode& user_code) {
  std::vector<Inspection>& inspections = snapshot.inspections;
  Report report =
      Analyze(std::move(inspections.at(inspections.size() - 2)), std::move(inspections.back()), threshold, user_code);
  AddIncident(snapshot, report);
  return report;
}

std::vector<const Entry*> HeldUpIn(const Finding& finding) {
  std::vector<const Entry*> entries;
  for (const Entry& culprit : finding.culprits) {
    const bool waits =
        finding.kind != FindingKind::kStall || finding.waiters.empty() || culprit.must_end || !culprit.task.empty();
    if (waits && !culprit.gone) entries.push_back(&culprit);
  }
  for (const Entry& waiter : finding.waiters) entries.push_back(&waiter);
  return entries;
}

bool WasHung(const Report& report) { return !std::ranges::all_of(report.findings, &Finding::in_background); }

ExitStatus ExitStatusOf(const Report& report) {
  if (!report.findings.empty()) return kFinding;
  return std::ranges::any_of(report.gaps, &Gap::could_hide_finding) ? kCouldNotSee : kNoFinding;
}

}  // namespace torchbpf
