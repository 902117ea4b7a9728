#include "analysis/divergence.h"

#include <algorithm>
#include <span>

#include "absl/strings/str_join.h"
#include "analysis/branches.h"
#include "analysis/location.h"
#include "analysis/past_decisions.h"
#include "analysis/rank_values.h"
#include "analysis/rounds.h"
#include "base/paths.h"
#include "base/rank_text.h"
#include "base/text.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxPastDecisions = 2;
constexpr size_t kCallsShown = 3;

// From the most telling to the least.
enum class Weight {
  kBranch,
  kItsValues,
  kSecondBranch,
  kTakenEarlier,
  kSubmodule,
  kLikeliest,
  kRounds,
  kFirstValue,
  kPossible,
  kPaths,
  kOther
};

class ValueComparison {
 public:
  ValueComparison(const InspectionIndex& job, const Cause& cause, const Rules& rules)
      : job_(job),
        cause_(cause),
        paths_(PathsOf(job, cause)),
        uneven_(LoopInDifferentRounds(job, paths_)),
        values_(job, paths_, uneven_, rules) {}

  Divergence Run() && {
    if (paths_.sides.empty()) return {};
    AddDecorator();
    if (found_.advice.empty()) AddBranches();
    // A rank that is only late differs from the others in all that it has yet to do.
    const bool apart = cause_.kind == FindingKind::kMismatch || cause_.kind == FindingKind::kDeadlock || left_loop_;
    if (apart) {
      if (uneven_ && Add(Weight::kRounds, uneven_->reason)) {
        lines_.push_back({paths_.sides[0].CallAt(uneven_->loop->frame), uneven_->loop->uses});
      }
      AddPastDecisions();
      AddPaths();
      AddSubmodules();
    }
    AddValues(apart);
    std::ranges::stable_sort(reasons_, {}, &std::pair<Weight, Reason>::first);
    for (auto& [weight, reason] : reasons_) found_.reasons.push_back(std::move(reason));
    return std::move(found_);
  }

 private:
  // Not a second entry for one line.
  bool Add(Weight weight, Reason reason) {
    const auto same_line = [&](const auto& other) {
      const std::optional<Frame>& place = other.second.location;
      return place && other.second.kind != "value" && place->line == reason.location->line &&
             Basename(place->file) == Basename(reason.location->file);
    };
    if (reason.location && reason.kind != "value" && std::ranges::any_of(reasons_, same_line)) return false;
    reasons_.emplace_back(weight, std::move(reason));
    return true;
  }

  void Advise(Advice advice) {
    if (found_.advice.empty()) found_.advice = std::move(advice);
  }

  // Its test is in a library's wrapper, and so among no thread's branches.
  void AddDecorator() {
    RanksByValue ranks;
    const Frame* place = nullptr;
    for (const Side& side : paths_.sides) {
      const auto wrapper = std::ranges::find_if(
          side.frames, [](const Frame* frame) { return HasRole{FrameRole::kRunsOnOneRank}(*frame); });
      std::ranges::copy(side.ranks, std::back_inserter(ranks[wrapper != side.frames.end() ? "in" : "out"]));
      if (wrapper != side.frames.end() && wrapper + 1 != side.frames.end()) place = wrapper[1];
    }
    if (ranks.size() < 2 || place == nullptr) return;
    Add(Weight::kBranch, {Capitalised(absl::StrCat(RanksThat(ranks["in"], "is", "are"), " in ", FunctionInWords(*place),
                                                   ", which has `@rank_zero_only`")),
                          "paths", *place});
    found_.advice = {"branch_parts_ranks", {"@rank_zero_only"}};
    found_.in_branch = ranks["in"];
  }

  void AddBranches() {
    for (const OwnBranch& own : BranchesOfSomeRanks(job_, cause_, paths_, values_)) {
      // A rank that is a round further has got past the tests that the others are under, but not the other way round.
      const bool parts = own.shown || (own.alone && (!uneven_ || !uneven_->IsAhead(own.side->ranks[0])));
      const bool first = reasons_.empty();
      Add(!parts && uneven_ ? Weight::kOther : first ? Weight::kBranch : Weight::kSecondBranch, own.InWords());
      if (parts || !uneven_) lines_.push_back(own.named);
      const bool waits = job_.WaitsInGroup(own.side->threads[0]);
      if (own.IsLoop() && waits) {
        left_loop_ = true;
        if (values_.AnyDiffers(own.named)) Advise({IsInDdp(*own.side) ? "ddp_uneven_inputs" : "loop_lengths_differ"});
      } else if (parts && waits && !AllMakeOneCall()) {
        const Frame place = FrameOf(*own.branch, *own.side);
        Advise({"branch_parts_ranks", {place.source.empty() ? PlaceInWords(place) : place.source}});
        if (own.IsAround()) found_.in_branch = own.in;
      }
    }
  }

  bool IsInDdp(const Side& side) const {
    return std::ranges::any_of(*job_.thread(side.threads[0]).stack, HasRole{FrameRole::kReducesGradients});
  }

  // Then it is the arguments that differ.
  bool AllMakeOneCall() const {
    const auto call_of = [&](const Side& side) {
      const Resource* resource = job_.Awaited(side.threads[0]);
      return job_.WaitsInGroup(side.threads[0])
                 ? std::optional(std::pair(resource->in_group->group, resource->in_group->operation.kind))
                 : std::nullopt;
    };
    return paths_.sides.size() > 1 && call_of(paths_.sides[0]) == call_of(paths_.sides[1]) && paths_.parting &&
           paths_.sides[0].CallAt(paths_.sides[0].CalleeOf(paths_.sides[0].FrameOf(*paths_.parting))) ==
               paths_.sides[1].CallAt(paths_.sides[1].CalleeOf(paths_.sides[1].FrameOf(*paths_.parting)));
  }

  // Not if all are on one line in one round, where it is the arguments that differ, nor if they only send and receive.
  bool MayHaveSkipped() const {
    const auto transfers = [&](const Side& side) {
      return job_.WaitsInGroup(side.threads[0]) && IsTransfer(job_.Awaited(side.threads[0])->in_group->operation);
    };
    const bool one_place =
        paths_.sides.size() == 1 && paths_.elsewhere.empty() && !uneven_ && cause_.kind == FindingKind::kMismatch;
    return !one_place && !std::ranges::all_of(paths_.sides, transfers);
  }

  void AddPastDecisions() {
    const PastDecisions past(job_, paths_, values_);
    size_t added = 0;
    const auto add = [&](Weight weight, PastDecision& decision) {
      if (added == kMaxPastDecisions || !Add(weight, std::move(decision.reason))) return false;
      lines_.push_back(std::move(decision.named));
      return ++added > 0;
    };
    std::vector<PastDecision> taken = past.TakenBySome();
    for (PastDecision& decision : taken) {
      const std::string place = LineInWords(*decision.reason.location);
      if (decision.changes_calls && add(Weight::kTakenEarlier, decision)) {
        Advise(decision.leaves ? Advice{"round_skipped"} : Advice{"agree_on_branch", {place}});
      }
    }
    // The rest are only possibilities, for where nothing shows what happened.
    if (!found_.advice.empty() || !MayHaveSkipped()) return;
    for (PastDecision& decision : past.Possible()) {
      add(added == 0 ? Weight::kLikeliest : Weight::kPossible, decision);
    }
    for (PastDecision& decision : taken) {
      if (!decision.changes_calls) add(Weight::kPossible, decision);
    }
  }

  void AddSubmodules() {
    constexpr absl::string_view kNone = "none";
    RanksByValue ranks;
    for (const Side& side : paths_.sides) {
      for (size_t i = 0; i < side.threads.size(); ++i) {
        const Thread& thread = job_.thread(side.threads[i]);
        if (thread.branches) {
          ranks[thread.submodule.empty() ? std::string(kNone) : absl::StrCat("`", thread.submodule, "`")].push_back(
              side.ranks[i]);
        }
      }
    }
    const size_t named = ranks.size() - ranks.count(std::string(kNone));
    if (named == 0) return;
    const std::vector<ValueOnRanks> values = RarestFirst(ranks);
    Add(named > 1          ? Weight::kSubmodule
        : ranks.size() > 1 ? Weight::kPaths
                           : Weight::kOther,
        {absl::StrCat("The submodule at work is ", ValuesInWords(values)), "submodule", std::nullopt, "", values});
    if (named > 1) Advise({"submodules_differ"});
  }

  // Unless a branch or the rows say as much.
  void AddPaths() {
    if (!paths_.parting || std::ranges::count(reasons_, Weight::kBranch, &std::pair<Weight, Reason>::first) > 0) return;
    std::vector<std::string> parts;
    bool in_rows = true;
    for (const Side& side : std::span(paths_.sides).first(2)) {
      const int number = side.FrameOf(*paths_.parting);
      in_rows = in_rows && LocationOf(job_.thread(side.threads[0]).stack) == *side.frames[number];
      std::vector<std::string> calls;
      for (int callee = side.CalleeOf(number); callee >= 0 && calls.size() < kCallsShown;
           callee = side.CalleeOf(callee)) {
        // A library's private functions say less than those that they lead to.
        const std::string call = side.frames[callee]->function + "()";
        if ((side.frames[callee]->user || call[0] != '_') && std::ranges::count(calls, call) == 0) {
          calls.push_back(call);
        }
      }
      parts.push_back(absl::StrCat(RanksThat(side.ranks, "is", "are"), " at line ", side.frames[number]->line,
                                   calls.empty() ? "" : ", in ", absl::StrJoin(calls, " > ")));
    }
    const Frame& place = *paths_.sides[0].frames[paths_.sides[0].FrameOf(*paths_.parting)];
    if (!in_rows) {
      Add(Weight::kPaths,
          {absl::StrCat("The ranks part in ", FunctionInWords(place), ": ", parts[0], ", and ", parts[1]), "paths",
           place});
    }
  }

  void AddValues(bool all) {
    size_t named = 0;
    size_t others = 0;
    for (auto& [reason, is_named] : values_.Best(lines_)) {
      if (is_named) {
        Add(named++ == 0 ? Weight::kItsValues : Weight::kFirstValue, std::move(reason));
      } else if (all) {
        Add(others++ == 0 ? Weight::kFirstValue : Weight::kOther, std::move(reason));
      }
    }
  }

  const InspectionIndex& job_;
  const Cause& cause_;
  RankPaths paths_;
  std::optional<UnevenLoop> uneven_;
  ValueDifferences values_;
  std::vector<std::pair<Weight, Reason>> reasons_;
  std::vector<Named> lines_;  // Those of the tests and loops that the reasons name.
  bool left_loop_ = false;    // Some ranks wait in a loop that others have left.
  Divergence found_;
};

}  // namespace

Divergence DivergenceOf(const InspectionIndex& job, const Cause& cause, const Rules& rules) {
  // Their calls agree, or they have yet to meet.
  if (cause.by_network || cause.disagreement != Disagreement::kNone) return {};
  return ValueComparison(job, cause, rules).Run();
}

}  // namespace torchbpf
