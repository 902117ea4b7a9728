#include "slow/comparison.h"

#include <algorithm>

#include "analysis/location.h"

namespace torchbpf {
namespace {

// As a share of the step. Two recordings of the same job differ by less.
constexpr double kLeastGrowth = 0.05;

// An edit moves the lines after it, so a line is known by its text where both recordings have that.
bool IsSameLine(const Frame& left, const Frame& right) {
  if (left.function != right.function || FileInWords(left) != FileInWords(right)) return false;
  return left.source.empty() || right.source.empty() ? left.line == right.line : left.source == right.source;
}

double ShareOf(const Frame& location, const Pace& pace) {
  double share = 0;
  for (const CostlyLine& line : pace.lines) share += IsSameLine(line.location, location) ? line.share : 0;
  return share;
}

}  // namespace

Comparison Compare(const Pace& before, const Pace& now) {
  Comparison comparison;
  if (before.steps_per_second && now.steps_per_second) {
    comparison.step = {1 / *before.steps_per_second, 1 / *now.steps_per_second};
  }
  const Growth whole = comparison.step.value_or(Growth{1, 1});
  const auto add = [&](auto& list, const auto& what, double share_before, double share_now) {
    const Growth growth{share_before * whole.before, share_now * whole.now};
    if (growth.now - growth.before >= kLeastGrowth * whole.now) list.emplace_back(what, growth);
  };
  for (size_t i = 0; i < kPhases; ++i) {
    add(comparison.phases, static_cast<Phase>(i), before.phases.at(i), now.phases.at(i));
  }
  for (const CostlyLine& line : now.lines) {
    const auto same = [&](const auto& grown) { return IsSameLine(grown.first.location, line.location); };
    if (std::ranges::any_of(comparison.lines, same)) continue;
    add(comparison.lines, line, ShareOf(line.location, before), ShareOf(line.location, now));
  }
  const auto increase = [](const auto& grown) { return grown.second.now - grown.second.before; };
  std::ranges::stable_sort(comparison.phases, std::greater(), increase);
  std::ranges::stable_sort(comparison.lines, std::greater(), increase);
  return comparison;
}

}  // namespace torchbpf
