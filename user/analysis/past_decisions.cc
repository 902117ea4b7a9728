#include "analysis/past_decisions.h"

#include <algorithm>
#include <set>

#include "analysis/branches.h"
#include "analysis/location.h"
#include "analysis/rank_values.h"
#include "base/paths.h"
#include "base/text.h"

namespace torchbpf {
namespace {

// What makes a decision likely to have differed. Only their sums are compared.
constexpr int kDecidesOnDisputedCall = 3;
constexpr int kDecidesOnPresentCall = 2;
constexpr int kItsValuesDiffer = 3;
constexpr int kTestsTheRank = 1;
constexpr int kItsValuesAgree = -3;
constexpr int kIsALoop = -3;
constexpr int kHasCallsEitherWay = -1;
constexpr int kShowsOneWayOnly = -2;
constexpr int kIsPeriodic = -7;
constexpr int kLeastLikely = -3;

Frame PlaceOf(const Decision& decision) {
  return {.function = decision.function,
          .file = decision.file,
          .line = decision.line,
          .python = true,
          .user = true,
          .source = decision.source};
}

std::string SiteOf(const std::string& file, int line) { return absl::StrCat(Basename(file), ":", line); }

int WeightOf(const std::map<std::string, int>& sites, const Decision& decision, int line) {
  const auto found = sites.find(SiteOf(decision.file, line));
  return found != sites.end() ? found->second : 0;
}

int MostDisputed(const std::map<std::string, int>& sites, const Decision& decision) {
  return std::ranges::max(decision.collectives, {}, [&](int line) { return WeightOf(sites, decision, line); });
}

// It names only settings, which are written in capitals, and what any loop does.
bool IsConstant(const Decision& decision) {
  return std::ranges::all_of(decision.uses, [](const std::string& path) {
    return std::ranges::none_of(path, absl::ascii_islower) || IsOneOf(path, {"range", "enumerate", "len"});
  });
}

}  // namespace

PastDecisions::PastDecisions(const InspectionIndex& job, const RankPaths& paths, const ValueDifferences& values)
    : job_(job), paths_(paths), values_(values) {
  for (const Side& side : paths.sides) {
    for (size_t i = 0; i < side.threads.size(); ++i) {
      for (const Interned<Decision>& decision : job.thread(side.threads[i]).decisions) {
        Compared& compared = decisions_[{Basename(decision->file), decision->line, decision->function}];
        const auto tells = [](const Decision& one) { return std::pair(one.collectives.size(), one.source.size()); };
        if (compared.decision == nullptr || tells(*decision) > tells(*compared.decision)) {
          compared.decision = decision.get();
        }
        for (const Arm& arm : decision->arms) {
          Ways& ways = compared.arms[arm.line];
          ways.leaves = arm.leaves;
          (arm.ran ? ways.ran : ways.no_sign).push_back(side.ranks[i]);
        }
      }
    }
  }
}

// Its values can be compared only if the ranks are in its function.
Named PastDecisions::NamedBy(const Decision& decision) const {
  const Side& side = paths_.sides[0];
  for (int number = static_cast<int>(side.frames.size()) - 1; number >= 0; --number) {
    const Frame& frame = *side.frames[number];
    if (frame.function == decision.function && Basename(frame.file) == Basename(decision.file)) {
      return {side.calls[number], decision.uses};
    }
  }
  return {};
}

std::vector<PastDecision> PastDecisions::TakenBySome() const {
  std::vector<PastDecision> found;
  for (const auto& [key, compared] : decisions_) {
    const Decision& decision = *compared.decision;
    const auto taken = std::ranges::find_if(
        compared.arms, [](const auto& arm) { return !arm.second.ran.empty() && !arm.second.no_sign.empty(); });
    // Most tests of the rank are there to log or to save on one of them.
    if (taken == compared.arms.end() ||
        (values_.TestsRank(decision.uses) && (decision.collectives.empty() || decision.each_way_has_one))) {
      continue;
    }
    if (IsPeriodic(decision.source) && !values_.TestsRank(decision.uses)) continue;
    const auto& [line, ways] = *taken;
    const bool handler = decision.kind == BranchKind::kHandler;
    const std::string way = handler || LeadsIntoBody(decision.source, decision.line, line)
                                ? absl::StrCat("been inside ", PlaceInWords(PlaceOf(decision)))
                                : absl::StrCat("gone from ", PlaceInWords(PlaceOf(decision)), " to line ", line);
    found.push_back({{absl::StrCat("At some time, ", RanksThat(ways.ran, "has ", "have "), way, ", and ",
                                   RanksThat(ways.no_sign, "shows", "show"), " no sign of that"),
                      "earlier_branch", PlaceOf(decision), "",
                      RarestFirst({{absl::StrCat("ran ", line), ways.ran}, {"no sign", ways.no_sign}})},
                     NamedBy(decision),
                     handler || ways.leaves || !decision.collectives.empty(),
                     ways.leaves && !decision.each_way_has_one});
  }
  std::ranges::stable_sort(found, std::greater(), &PastDecision::changes_calls);
  return found;
}

// The lines that the ranks are on, and above all those of the first collective on record that is not from one line.
PastDecisions::Sites PastDecisions::DisputedSites() const {
  Sites sites;
  for (const Side& side : paths_.sides) {
    for (const Frame* frame : side.frames) {
      if (frame->user) sites[SiteOf(frame->file, frame->line)] = kDecidesOnPresentCall;
    }
  }
  const auto waiting =
      std::ranges::find_if(paths_.sides, [&](const Side& side) { return job_.WaitsInGroup(side.threads[0]); });
  if (waiting == paths_.sides.end()) return sites;
  std::map<int64_t, std::set<absl::string_view>> by_sequence;
  for (const Member& member : job_.inspection().groups[job_.Awaited(waiting->threads[0])->in_group->group].members) {
    for (const Operation& operation : member.recent) {
      if (!operation.site.empty() && operation.sequence > 0) by_sequence[operation.sequence].insert(operation.site);
    }
  }
  const auto first = std::ranges::find_if(by_sequence, [](const auto& issued) { return issued.second.size() > 1; });
  if (first == by_sequence.end()) return sites;
  for (const absl::string_view site : first->second) sites[std::string(site)] = kDecidesOnDisputedCall;
  return sites;
}

// All have passed it alike, unless it is inside a loop, where they may not have in an earlier round.
bool PastDecisions::AreAllUnder(const Decision& decision) const {
  return paths_.elsewhere.empty() && std::ranges::all_of(paths_.sides, [&](const Side& side) {
           const std::optional<std::vector<Branch>>& branches = job_.thread(side.threads[0]).branches;
           if (!branches) return false;
           const auto own = std::ranges::find_if(*branches, [&](const Branch& branch) {
             return branch.line == decision.line && Basename(branch.file) == Basename(decision.file);
           });
           return own != branches->end() && std::count_if(own + 1, branches->end(), [](const Branch& outer) {
                                              return outer.kind == BranchKind::kLoop;
                                            }) == 0;
         });
}

int PastDecisions::ScoreOf(const Compared& compared, const Sites& sites) const {
  const Decision& decision = *compared.decision;
  const Named named = NamedBy(decision);
  const auto never_ran = [](const auto& arm) { return arm.second.ran.empty(); };
  int score = WeightOf(sites, decision, MostDisputed(sites, decision));
  score += values_.TestsRank(decision.uses) ? kTestsTheRank : values_.AnyDiffers(named) ? kItsValuesDiffer : 0;
  if (values_.AllAgree(named)) score += kItsValuesAgree;
  if (decision.kind == BranchKind::kLoop) score += kIsALoop;
  if (decision.each_way_has_one) score += kHasCallsEitherWay;
  if (std::ranges::any_of(compared.arms, never_ran)) score += kShowsOneWayOnly;
  if (IsPeriodic(decision.source) && !values_.TestsRank(decision.uses)) score += kIsPeriodic;
  return score;
}

std::vector<PastDecision> PastDecisions::Possible() const {
  const Sites sites = DisputedSites();
  std::multimap<int, PastDecision, std::greater<>> by_score;
  for (const auto& [key, compared] : decisions_) {
    const Decision& decision = *compared.decision;
    if (decision.collectives.empty() ||
        (decision.kind != BranchKind::kHandler && IsConstant(decision) && !values_.TestsRank(decision.uses)) ||
        AreAllUnder(decision)) {
      continue;
    }
    const int score = ScoreOf(compared, sites);
    if (score < kLeastLikely || MostDisputed(sites, decision) == decision.line) continue;
    const std::string text =
        absl::StrCat(decision.kind == BranchKind::kLoop ? "How often" : "Whether", " a rank makes the call on line ",
                     MostDisputed(sites, decision), " depends on ", PlaceInWords(PlaceOf(decision)));
    by_score.emplace(score, PastDecision{{text, "decision", PlaceOf(decision)}, NamedBy(decision), true});
  }
  std::vector<PastDecision> found;
  for (auto& [score, decision] : by_score) found.push_back(std::move(decision));
  return found;
}

}  // namespace torchbpf
