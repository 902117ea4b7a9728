#include "analysis/divergence.h"

#include <algorithm>
#include <span>

#include "analysis/branches.h"
#include "analysis/location.h"
#include "analysis/rank_values.h"
#include "analysis/skipped_rounds.h"
#include "base/paths.h"
#include "base/text.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxEarlierBranches = 2;

// From the most telling to the least.
enum class Weight { kBranch, kItsValues, kLeftEarlier, kRounds, kWayToSkip, kSubmodule, kFirstOther, kPaths, kOther };

class Comparison {
 public:
  Comparison(const LookIndex& job, const Cause& cause, const Rules& rules)
      : job_(job), cause_(cause), rules_(rules), paths_(PathsOf(job, cause)), values_(job, paths_, rules), uneven_(LoopInDifferentRounds(job, paths_)) {}

  Divergence Run() && {
    if (paths_.sides.empty()) return {};
    AddDecorator();
    if (found_.advice.empty()) AddBranches();
    // A rank that is only late differs from the others in all that it has yet to do.
    const bool apart =
        cause_.kind == FindingKind::kMismatch || cause_.kind == FindingKind::kDeadlock || loop_ != nullptr;
    if (apart) {
      AddRounds();
      AddEarlierBranches();
      AddWaysToSkip();
      AddSubmodules();
      AddPaths();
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
      // Ranks that are in different rounds are in different places anyway.
      const bool parts = own.shown || (own.alone && !uneven_);
      Add(parts || own.IsLoop() || !uneven_ ? Weight::kBranch : Weight::kPaths, own.InWords());
      lines_.push_back(own.named);
      if (own.IsLoop() && job_.WaitsInGroup(own.side->threads[0])) {
        std::tie(loop_, loop_side_) = std::tie(own.branch, own.side);
        if (values_.AnyDiffers(own.named, Aspect::kLength)) Advise({"loop_lengths_differ"});
      } else if (parts && job_.WaitsInGroup(own.side->threads[0]) && !AllMakeOneCall()) {
        const Frame place = FrameOf(*own.branch, *own.side);
        Advise({"branch_parts_ranks", {place.source.empty() ? PlaceInWords(place) : place.source}});
        if (own.IsAround()) found_.in_branch = own.in;
      }
    }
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

  void AddRounds() {
    if (!uneven_ || !Add(Weight::kRounds, uneven_->reason) || loop_ != nullptr) return;
    loop_ = uneven_->loop;
    loop_side_ = paths_.sides.data();
    lines_.push_back({loop_side_->CallAt(loop_->frame), loop_->uses});
  }

  void AddEarlierBranches() {
    size_t added = 0;
    for (EarlierBranch& earlier : EarlierBranches(job_, paths_, rules_)) {
      if (!earlier.leaves && !found_.advice.empty()) continue;
      const Frame place = *earlier.reason.location;
      if (added == kMaxEarlierBranches || !Add(earlier.leaves ? Weight::kLeftEarlier
                                               : added == 0   ? Weight::kFirstOther
                                                              : Weight::kOther,
                                               std::move(earlier.reason)))
        continue;
      ++added;
      left_earlier_ = left_earlier_ || earlier.leaves;
      if (earlier.leaves) Advise({"round_skipped"});
      const Side& side = paths_.sides[0];
      for (int number = 0; number < std::ssize(side.frames); ++number) {
        if (side.frames[number]->function == place.function &&
            Basename(side.frames[number]->file) == Basename(place.file))
          lines_.push_back({side.calls[number], earlier.uses});
      }
    }
  }

  // These are only possibilities, for where nothing shows what happened.
  void AddWaysToSkip() {
    if (loop_ == nullptr || !found_.advice.empty() || left_earlier_) return;
    for (Reason& way : WaysToSkip(job_, *loop_side_, *loop_)) Add(Weight::kWayToSkip, std::move(way));
  }

  void AddSubmodules() {
    constexpr absl::string_view kNone = "none";
    RanksByValue ranks;
    for (const Side& side : paths_.sides) {
      for (size_t i = 0; i < side.threads.size(); ++i) {
        const Thread& thread = job_.thread(side.threads[i]);
        if (thread.branches)
          ranks[thread.submodule.empty() ? std::string(kNone) : absl::StrCat("`", thread.submodule, "`")].push_back(
              side.ranks[i]);
      }
    }
    const size_t named = ranks.size() - ranks.count(std::string(kNone));
    if (named == 0) return;
    const std::vector<ValueOnRanks> values = RarestFirst(ranks);
    Add(ranks.size() > 1 ? Weight::kSubmodule : Weight::kOther,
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
      const Frame* callee = side.FrameAt(side.CalleeOf(number));
      in_rows = in_rows && LocationOf(job_.thread(side.threads[0]).stack) == *side.frames[number];
      parts.push_back(absl::StrCat(RanksThat(side.ranks, "is", "are"), " at line ", side.frames[number]->line,
                                   callee != nullptr ? absl::StrCat(", in ", callee->function, "()") : ""));
    }
    const Frame& place = *paths_.sides[0].frames[paths_.sides[0].FrameOf(*paths_.parting)];
    if (!in_rows)
      Add(Weight::kPaths,
          {absl::StrCat("The ranks part in ", FunctionInWords(place), ": ", parts[0], ", and ", parts[1]), "paths",
           place});
  }

  void AddValues(bool all) {
    size_t named = 0;
    size_t others = 0;
    for (auto& [reason, is_named] : values_.Best(lines_)) {
      if (is_named)
        Add(named++ == 0 ? Weight::kItsValues : Weight::kFirstOther, std::move(reason));
      else if (all)
        Add(others++ < 2 ? Weight::kFirstOther : Weight::kOther, std::move(reason));
    }
  }

  const LookIndex& job_;
  const Cause& cause_;
  const Rules& rules_;
  RankPaths paths_;
  ValueDifferences values_;
  std::optional<UnevenLoop> uneven_;
  std::vector<std::pair<Weight, Reason>> reasons_;
  std::vector<Named> lines_;      // Those of the tests and loops that the reasons name.
  const Branch* loop_ = nullptr;  // One that the ranks have not gone round alike.
  const Side* loop_side_ = nullptr;
  bool left_earlier_ = false;
  Divergence found_;
};

}  // namespace

Divergence DivergenceOf(const LookIndex& job, const Cause& cause, const Rules& rules) {
  // Their calls agree, or they have yet to meet.
  if (cause.by_network || cause.disagreement != Disagreement::kNone) return {};
  return Comparison(job, cause, rules).Run();
}

}  // namespace torchbpf
