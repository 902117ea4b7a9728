#include "analysis/analysis.h"

#include <algorithm>

#include "analysis/chains.h"
#include "analysis/dead_ends.h"
#include "analysis/describe.h"
#include "analysis/mismatches.h"

namespace torchbpf {

Report Analyze(const Look& before, const Look& now, Nanos threshold) {
  const LinkedLook linked_before(before);
  const LinkedLook linked_now(now);
  const Job job(linked_before, linked_now, threshold);
  const Chains chains(job);
  Report report{.threshold_ns = threshold,
                .process_count = static_cast<int>(std::ranges::count(now.processes, false, &Process::zombie)),
                .thread_count = job.size(),
                .gaps = now.gaps,
                .devices = now.devices,
                .probes = now.probes};

  std::vector<bool> explained(job.size());
  const auto record = [&](const Cause& cause) {
    for (const int index : cause.culprits) explained[index] = true;
    for (const int index : cause.waiters) explained[index] = true;
    report.findings.push_back(DescribeCause(job, cause));
  };
  for (const auto find : {FindDeadEnds, FindMismatches}) {
    for (Cause& cause : find(job)) {
      chains.AddWaiters(cause);
      record(cause);
    }
  }
  for (const Cause& cause : chains.FindStalls(explained)) record(cause);
  std::ranges::stable_sort(report.findings, {}, [](const Finding& finding) {
    return std::tuple(finding.kind, finding.activity, -std::ssize(finding.waiters));
  });

  for (int index = 0; index < job.size(); ++index) {
    if (explained[index]) continue;
    const Thread& thread = job.thread(index);
    const bool idle = thread.wait && thread.wait->idle;
    const bool blocked = (thread.wait ? thread.wait->age_ns : thread.asleep_ns) >= threshold;
    (idle ? report.idle : blocked ? report.blocked : report.active).push_back(DescribeThread(job, index));
  }
  return report;
}

Report Analyze(const Snapshot& snapshot, Nanos threshold) {
  Report report = Analyze(snapshot.looks.at(snapshot.looks.size() - 2), snapshot.looks.back(), threshold);
  report.job = snapshot.job;
  return report;
}

ExitStatus ExitStatusOf(const Report& report) {
  if (!report.findings.empty()) return kFinding;
  return std::ranges::any_of(report.gaps, &Gap::could_hide_finding) ? kCouldNotSee : kNoFinding;
}

}  // namespace torchbpf
