#include "analysis/rounds.h"

#include <algorithm>
#include <span>

#include "absl/strings/numbers.h"
#include "analysis/branches.h"
#include "analysis/location.h"
#include "analysis/rank_values.h"
#include "base/text.h"

namespace torchbpf {
namespace {

RanksByValue PositionsIn(const InspectionIndex& job, const RankPaths& paths, int call, const Branch& loop) {
  RanksByValue positions;
  for (const Side& side : paths.sides) {
    for (size_t i = 0; i < side.threads.size(); ++i) {
      for (const Branch& branch : job.thread(side.threads[i]).branches
                                      ? std::span(*job.thread(side.threads[i]).branches)
                                      : std::span<const Branch>()) {
        const std::optional<int64_t> position = loop.taken ? branch.taken : branch.left;
        if (branch.line != loop.line || side.CallAt(branch.frame) != call || !position) continue;
        positions[absl::StrCat(*position, loop.taken ? "" : " left")].push_back(side.ranks[i]);
      }
    }
  }
  return positions;
}

}  // namespace

std::optional<UnevenLoop> LoopInDifferentRounds(const InspectionIndex& job, const RankPaths& paths) {
  if (paths.sides.empty() || !job.thread(paths.sides[0].threads[0]).branches) return std::nullopt;
  const Side& side = paths.sides[0];
  for (const Branch& loop : *job.thread(side.threads[0]).branches) {
    if (side.CallAt(loop.frame) < 0 || (!loop.taken && !loop.left)) continue;
    const std::vector<ValueOnRanks> positions = RarestFirst(PositionsIn(job, paths, side.CallAt(loop.frame), loop));
    if (positions.size() < 2) continue;
    const Frame place = FrameOf(loop, side);
    UnevenLoop uneven{&loop,
                      {absl::StrCat("The loop at ", PlaceInWords(place), loop.taken ? " is at item " : " has ",
                                    ValuesInWords(positions)),
                       "loop", place, "", positions}};
    for (const ValueOnRanks& position : positions) {
      uneven.items.push_back(std::stoll(position.text) * (loop.taken ? 1 : -1));
    }
    return uneven;
  }
  return std::nullopt;
}

bool UnevenLoop::IsAhead(int rank) const {
  return std::ranges::binary_search(reason.values[std::ranges::max_element(items) - items.begin()].ranks, rank);
}

std::optional<int64_t> UnevenLoop::OffsetOf(const std::vector<ValueOnRanks>& values) const {
  std::optional<int64_t> offset;
  if (!std::ranges::equal(values, reason.values, {}, &ValueOnRanks::ranks, &ValueOnRanks::ranks)) return std::nullopt;
  for (size_t i = 0; i < values.size(); ++i) {
    int32_t number = 0;
    if (!absl::SimpleAtoi(values[i].text, &number) || number - items[i] != offset.value_or(number - items[i])) {
      return std::nullopt;
    }
    offset = number - items[i];
  }
  return offset;
}

}  // namespace torchbpf
