#include "kernel/budget.h"

#include <algorithm>

namespace torchbpf {
namespace {

constexpr Nanos kWindow = 200 * kMillisecond;
constexpr double kWindowsAtOnce = 4;
constexpr Nanos kFirstRest = kSecond;
constexpr Nanos kLongestRest = 60 * kSecond;
constexpr Nanos kFalseAlarmWithin = 5 * kSecond;

}  // namespace

ProbeBudget::ProbeBudget(double share, const std::vector<Nanos>& cost_per_hit) : share_(share) {
  for (const Nanos cost : cost_per_hit) probes_.push_back({.cost_per_hit = cost, .on = share > 0});
}

// One part of a job can be stalled while another keeps a probe hot. Doubling the rest bounds what that costs.
void ProbeBudget::TurnOff(Probe& probe, Nanos now) {
  const bool again = probe.rest_ns > 0 && now - probe.changed_ns < kFalseAlarmWithin;
  probe.rest_ns = again ? std::min(2 * probe.rest_ns, kLongestRest) : kFirstRest;
  probe.on = false;
  probe.changed_ns = now;
}

void ProbeBudget::Update(Nanos now, const std::vector<uint64_t>& hits, Nanos job_cpu_ns,
                         const std::vector<bool>& stalled) {
  const bool first = window_start_ns_ < 0;
  const Nanos elapsed = now - window_start_ns_;
  // A job that mostly sleeps is slowed by a share of the wall time, not of the little CPU time that it uses.
  const double allowed = share_ * static_cast<double>(std::max({elapsed, kWindow, job_cpu_ns - window_cpu_ns_}));
  double so_far = 0;
  for (size_t i = 0; i < probes_.size(); ++i) {
    so_far += probes_[i].on
                  ? static_cast<double>(hits[i] - probes_[i].hits) * static_cast<double>(probes_[i].cost_per_hit)
                  : 0;
  }
  // A probe that has used up several windows' worth is not left on until this one ends.
  if (!first && (elapsed <= 0 || (elapsed < kWindow && so_far <= kWindowsAtOnce * allowed))) return;
  window_start_ns_ = now;
  window_cpu_ns_ = job_cpu_ns;

  std::vector<std::pair<double, Probe*>> costs;
  for (size_t i = 0; i < probes_.size(); ++i) {
    Probe& probe = probes_[i];
    const auto new_hits = static_cast<double>(hits[i] - probe.hits);
    probe.hits = hits[i];
    if (first) continue;
    if (probe.on) {
      probe.rate = new_hits * kSecond / static_cast<double>(elapsed);
      costs.emplace_back(new_hits * static_cast<double>(probe.cost_per_hit), &probe);
    } else if (stalled[i] && share_ > 0 && now - probe.changed_ns >= probe.rest_ns) {
      probe.on = true;
      probe.changed_ns = now;
    }
  }

  std::ranges::sort(costs);
  double spent = 0;
  for (const auto& [cost, probe] : costs) {
    spent += cost;
    if (spent > allowed) TurnOff(*probe, now);
  }
}

}  // namespace torchbpf
