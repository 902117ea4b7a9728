#include "analysis/rounds.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <span>

#include "absl/strings/numbers.h"
#include "analysis/branches.h"
#include "analysis/location.h"
#include "analysis/rank_values.h"
#include "base/text.h"

namespace torchbpf {
namespace {

RanksByValue PositionsIn(const LookIndex& job, const RankPaths& paths, int call, const Branch& loop) {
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

std::optional<UnevenLoop> LoopInDifferentRounds(const LookIndex& job, const RankPaths& paths) {
  if (paths.sides.empty() || !job.thread(paths.sides[0].threads[0]).branches) return std::nullopt;
  const Side& side = paths.sides[0];
  for (const Branch& loop : *job.thread(side.threads[0]).branches) {
    if (side.CallAt(loop.frame) < 0 || (!loop.taken && !loop.left)) continue;
    const std::vector<ValueOnRanks> positions = RarestFirst(PositionsIn(job, paths, side.CallAt(loop.frame), loop));
    if (positions.size() < 2) continue;
    const Frame place = FrameOf(loop, side);
    const auto items = [&](const ValueOnRanks& position) {
      return std::strtoll(position.text.c_str(), nullptr, 10) * (loop.taken ? 1 : -1);
    };
    return UnevenLoop{&loop,
                      {absl::StrCat("The loop at ", PlaceInWords(place), loop.taken ? " is at item " : " has ",
                                    ValuesInWords(positions)),
                       "loop", place, "", positions},
                      std::ranges::max(positions, {}, items).ranks};
  }
  return std::nullopt;
}

bool CountsItems(const Reason& value, const Reason& loop) {
  return std::ranges::any_of(std::array{0, 1}, [&](int before) {
    return std::ranges::equal(value.values, loop.values, [&](const ValueOnRanks& own, const ValueOnRanks& position) {
      int64_t taken = 0;
      return own.ranks == position.ranks && absl::SimpleAtoi(position.text, &taken) &&
             own.text == absl::StrCat(taken - before);
    });
  });
}

}  // namespace torchbpf
