#include "slow/lines.h"

#include <algorithm>
#include <set>

#include "analysis/location.h"
#include "base/sorted.h"
#include "rules/user_code.h"

namespace torchbpf {
namespace {

constexpr double kLeastShare = 0.002;
// A rank is named if it spends this share of what the one that spends the most does.
constexpr double kLeastOfMost = 0.3;

// The innermost function of a library in which at least half of the time is spent, at its costliest line. The standard
// library's counts only if there is no other, as all waits end there.
std::optional<Frame> InsideOf(const std::map<Stack, double>& stacks, const Frame& location, double share) {
  struct Function {
    double share = 0;
    ptrdiff_t depth = 0;
    std::map<Frame, double> lines;
  };
  std::map<std::tuple<std::string, std::string, std::string>, Function> functions;
  for (const auto& [stack, time] : stacks) {
    const auto called = std::make_reverse_iterator(std::ranges::find(*stack, LocationOf(stack).value_or(location)));
    std::set<const Function*> counted;
    for (auto frame = called; frame != stack->rend(); ++frame) {
      if (!frame->python || IsWrapper(*frame)) continue;
      Function& function = functions[{frame->file, frame->scope, frame->function}];
      if (!counted.insert(&function).second) continue;
      function.share += time;
      function.depth = std::max(function.depth, frame - called);
      function.lines[*frame] += time;
    }
  }
  std::map<Frame, std::pair<bool, ptrdiff_t>> merits;
  for (const auto& [name, function] : functions) {
    if (2 * function.share >= share) {
      merits[KeyOfLargest(function.lines)] = {!IsStandardLibrary(std::get<0>(name)), function.depth};
    }
  }
  return merits.empty() ? std::nullopt : std::optional(KeyOfLargest(merits));
}

std::vector<int> RanksOn(const std::map<int, double>& shares, size_t all) {
  std::vector<int> ranks;
  const double most = shares.empty() ? 0 : shares.at(KeyOfLargest(shares));
  for (const auto& [rank, share] : shares) {
    if (share >= kLeastOfMost * most) ranks.push_back(rank);
  }
  return ranks.size() < all ? ranks : std::vector<int>();
}

}  // namespace

void LineTally::Add(const Time& time) {
  const std::optional<Frame> location = LocationOf(time.stack);
  if (!location) return;
  Line& line =
      lines_.try_emplace({FileInWords(*location), location->line, location->function}, Line{*location}).first->second;
  Part& part = line.parts[time.phase];
  part.share += time.share;
  part.states[time.state] += time.share;
  part.stacks[time.stack] += time.share;
  line.threads[time.thread] += time.share;
  if (time.rank) line.ranks[*time.rank] += time.share;
}

std::vector<CostlyLine> LineTally::Finish(size_t threads) const {
  const auto count = static_cast<double>(threads);
  std::vector<CostlyLine> lines;
  for (const auto& [key, line] : lines_) {
    CostlyLine costly{
        .location = line.location, .thread = KeyOfLargest(line.threads), .ranks = RanksOn(line.ranks, threads)};
    for (const auto& [phase, part] : line.parts) costly.share += part.share / count;
    if (costly.share < kLeastShare) continue;
    for (const auto& [phase, part] : line.parts) {
      costly.parts.push_back(
          {phase, part.share / count, KeyOfLargest(part.states), InsideOf(part.stacks, line.location, part.share)});
    }
    std::ranges::stable_sort(costly.parts, std::greater(), &LinePart::share);
    lines.push_back(std::move(costly));
  }
  std::ranges::stable_sort(lines, std::greater(), &CostlyLine::share);
  return lines;
}

}  // namespace torchbpf
