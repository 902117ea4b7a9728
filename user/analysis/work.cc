#include "analysis/work.h"

#include <algorithm>

#include "base/time.h"

namespace torchbpf {
namespace {

constexpr int kThresholdsBehindWork = 30;
constexpr size_t kMaxWaitsBehindWork = 3;

Nanos HeldUpFor(const InspectionIndex& job, int index) { return std::max(job.Waited(index), job.InTask(index)); }

// The monitor inspects a job once three quarters of a group's timeout have gone.
bool NearsTimeout(const InspectionIndex& job, int index) {
  const std::optional<Nanos> left = job.Awaited(index)->in_group->timeout_in_ns;
  return left && 3 * *left <= job.Waited(index);
}

// A launcher has waited since the job began, so only what is owed counts.
int LongestHeldUp(const InspectionIndex& job, const Cause& cause) {
  std::vector<int> threads = cause.evidence;
  std::ranges::copy(cause.culprits, std::back_inserter(threads));
  return std::ranges::max(threads, {}, [&](int index) {
    const bool owed = job.Expects(index, Expectation::kOwed) || job.thread(index).task;
    return std::tuple(owed && HeldUpFor(job, index) >= job.threshold(), HeldUpFor(job, index));
  });
}

}  // namespace

std::vector<AdviceLine> ExcuseWork(const JobGraph& graph, Describer& describer, std::vector<Cause>& stalls) {
  const InspectionIndex& job = graph.job();
  std::vector<AdviceLine> lines;
  if (job.ThreadsWhere([&](int index) { return !job.ResultOf(index).empty(); }).empty()) return lines;
  const Nanos limit = kThresholdsBehindWork * job.threshold();
  const std::vector<bool> behind_work = graph.BehindWork();
  for (auto stall = stalls.begin(); stall != stalls.end();) {
    Cause& cause = *stall;
    const auto nears_timeout = [&](int index) { return job.WaitsInGroup(index) && NearsTimeout(job, index); };
    const int waiter = cause.culprits.empty() ? -1 : LongestHeldUp(job, cause);
    if (waiter < 0 || HeldUpFor(job, waiter) >= limit || std::ranges::any_of(cause.evidence, nears_timeout)) {
      ++stall;
      continue;
    }
    const int first = cause.culprits[0];
    std::erase_if(cause.culprits, [&](int index) { return behind_work[index]; });
    if (!cause.culprits.empty()) {
      ++stall;
      continue;
    }
    if (lines.size() < kMaxWaitsBehindWork) {
      const int worker = graph.WorkerBehind(first);
      lines.push_back({{"waits_behind_work",
                        {describer.DescribeThread(waiter).label, FormatDuration(HeldUpFor(job, waiter)),
                         FormatDuration(limit), worker == waiter ? "it" : describer.DescribeThread(worker).label}},
                       job.ResultOf(worker)});
    }
    stall = stalls.erase(stall);
  }
  return lines;
}

}  // namespace torchbpf
