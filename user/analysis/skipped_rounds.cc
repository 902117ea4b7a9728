#include "analysis/skipped_rounds.h"

#include <algorithm>
#include <span>

#include "analysis/branches.h"
#include "analysis/location.h"
#include "analysis/rank_values.h"
#include "base/paths.h"
#include "base/text.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxWaysToSkip = 2;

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

struct ArmOnRanks {
  const Arm* taken = nullptr;  // As a rank has it that has run it.
  std::vector<int> ran;
  std::vector<int> no_sign;
};

EarlierBranch InWords(const ArmOnRanks& compared) {
  const Arm& arm = *compared.taken;
  const Frame place{
      .function = arm.function, .file = arm.file, .line = arm.line, .python = true, .user = true, .source = arm.source};
  const bool handler = arm.handler || absl::StartsWith(arm.source, "except");
  const std::string way = handler || LeadsIntoBody(arm.source, arm.line, arm.first_line)
                              ? absl::StrCat("been inside ", PlaceInWords(place))
                              : absl::StrCat("gone from ", PlaceInWords(place), " to line ", arm.first_line);
  const std::string text = absl::StrCat("At some time, ", RanksThat(compared.ran, "has ", "have "), way, ", and ",
                                        RanksThat(compared.no_sign, "shows", "show"), " no sign of that");
  return {{text, "earlier_branch", place, "",
           RarestFirst({{absl::StrCat("ran ", arm.first_line), compared.ran}, {"no sign", compared.no_sign}})},
          arm.uses,
          handler || arm.leaves};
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
    return UnevenLoop{&loop,
                      {absl::StrCat("The loop at ", PlaceInWords(place), loop.taken ? " is at item " : " has ",
                                    ValuesInWords(positions)),
                       "loop", place, "", positions}};
  }
  return std::nullopt;
}

std::vector<Reason> WaysToSkip(const LookIndex& job, const Side& side, const Branch& loop) {
  std::vector<Reason> ways;
  const std::optional<std::vector<Branch>>& branches = job.thread(side.threads[0]).branches;
  for (const Branch& test : branches ? std::span(*branches) : std::span<const Branch>()) {
    if (test.frame == loop.frame && test.line == loop.line) break;
    const Frame* frame = side.FrameAt(test.frame);
    if (test.kind != BranchKind::kTest || frame == nullptr || !frame->user || ways.size() == kMaxWaysToSkip) continue;
    const Frame place = FrameOf(test, side);
    ways.push_back(
        {absl::StrCat("Whether a round of that loop comes to line ", frame->line, " depends on ", PlaceInWords(place)),
         "skip", place});
  }
  return ways;
}

std::vector<EarlierBranch> EarlierBranches(const LookIndex& job, const RankPaths& paths, const Rules& rules) {
  std::map<std::tuple<absl::string_view, int, int, absl::string_view>, ArmOnRanks> arms;
  for (const Side& side : paths.sides) {
    for (size_t i = 0; i < side.threads.size(); ++i) {
      // The compiler makes several copies of some lines.
      std::map<ArmOnRanks*, bool> own;
      for (const Interned<Arm>& arm : job.thread(side.threads[i]).arms) {
        ArmOnRanks& compared = arms[{Basename(arm->file), arm->line, arm->first_line, arm->function}];
        if (arm->ran) compared.taken = arm.get();
        own[&compared] |= arm->ran;
      }
      for (const auto& [compared, ran] : own) (ran ? compared->ran : compared->no_sign).push_back(side.ranks[i]);
    }
  }
  std::vector<EarlierBranch> found;
  for (const auto& [key, compared] : arms) {
    if (compared.ran.empty() || compared.no_sign.empty()) continue;
    const Arm& arm = *compared.taken;
    // A `with` and a `finally` have handlers too.
    if (arm.handler && !absl::StartsWith(arm.source, "except")) continue;
    if (std::ranges::any_of(arm.uses, [&](const std::string& path) { return NamesARank(rules, path); })) continue;
    EarlierBranch branch = InWords(compared);
    const bool same_test = !found.empty() && found.back().reason.location == branch.reason.location;
    if (!same_test) found.push_back(std::move(branch));
  }
  std::ranges::stable_sort(found, std::greater(), &EarlierBranch::leaves);
  return found;
}

}  // namespace torchbpf
