#include "analysis/analysis.h"

#include <algorithm>

#include "analysis/chains.h"
#include "analysis/dead_ends.h"
#include "analysis/describe.h"
#include "analysis/mismatches.h"
#include "analysis/network.h"

namespace torchbpf {

Report Analyze(Look before, Look now, Nanos threshold) {
  const LinkedLook linked_before(std::move(before));
  const LinkedLook linked_now(std::move(now));
  const Look& look = linked_now.look;
  const Job job(linked_before, linked_now, threshold);
  const Chains chains(job);
  Report report{.threshold_ns = threshold,
                .process_count = static_cast<int>(std::ranges::count(look.processes, false, &Process::zombie)),
                .thread_count = job.size(),
                .gaps = look.gaps,
                .devices = look.devices,
                .probes = look.probes};
  if (look.origins) report.hosts = look.origins->hosts;
  for (Device& device : report.devices) device.pid = look.HostId(device.pid);
  Describer describer(job);

  std::vector<bool> explained(job.size());
  const auto record = [&](const Cause& cause) {
    for (const int index : cause.culprits) explained[index] = true;
    for (const int index : cause.waiters) explained[index] = true;
    report.findings.push_back(describer.DescribeCause(cause));
  };
  for (const auto find : {FindDeadEnds, FindMismatches}) {
    for (Cause& cause : find(job)) {
      chains.AddWaiters(cause);
      record(cause);
    }
  }
  for (const Cause& cause : JoinBrokenLinks(job, chains.FindStalls(explained))) record(cause);
  std::ranges::stable_sort(report.findings, {}, [](const Finding& finding) {
    return std::tuple(finding.kind, finding.activity, -std::ssize(finding.waiters));
  });

  for (int index = 0; index < job.size(); ++index) {
    if (explained[index]) continue;
    const Thread& thread = job.thread(index);
    const bool idle = thread.wait && thread.wait->idle;
    const bool blocked = (thread.wait ? thread.wait->age_ns : thread.asleep_ns) >= threshold;
    (idle ? report.idle : blocked ? report.blocked : report.active).push_back(describer.DescribeThread(index));
  }
  return report;
}

Report Analyze(const Snapshot& snapshot, Nanos threshold) {
  Report report = Analyze(snapshot.looks.at(snapshot.looks.size() - 2), snapshot.looks.back(), threshold);
  report.job = snapshot.job;
  return report;
}

Report Analyze(Snapshot&& snapshot, Nanos threshold) {
  std::vector<Look>& looks = snapshot.looks;
  Report report = Analyze(std::move(looks.at(looks.size() - 2)), std::move(looks.back()), threshold);
  report.job = snapshot.job;
  return report;
}

ExitStatus ExitStatusOf(const Report& report) {
  if (!report.findings.empty()) return kFinding;
  return std::ranges::any_of(report.gaps, &Gap::could_hide_finding) ? kCouldNotSee : kNoFinding;
}

}  // namespace torchbpf
