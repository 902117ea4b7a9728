#include "analysis/branches.h"

#include <algorithm>
#include <span>

#include "analysis/location.h"
#include "analysis/rank_values.h"
#include "base/paths.h"
#include "base/rank_text.h"
#include "base/text.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxBranchesNamed = 2;
constexpr int kCallsToALoop = 2;

// Null if none of its ranks' could be read.
const std::vector<Branch>* BranchesOf(const InspectionIndex& job, const Side& side) {
  const auto read =
      std::ranges::find_if(side.threads, [&](int index) { return job.thread(index).branches.has_value(); });
  return read != side.threads.end() ? &*job.thread(*read).branches : nullptr;
}

// What speaks for a branch having sent the ranks apart, the weightiest first.
struct Likelihood {
  bool two_ways = false;     // The others are in its other arm, or have had no exception there.
  bool never_taken = false;  // They show no sign of ever having been in this one.
  bool tests_rank = false;
  bool values_differ = false;
  bool users = false;
  bool shared = false;  // They are in the same call of its function.
  bool around = false;

  bool IsShown() const { return two_ways || never_taken || tests_rank || values_differ; }
  auto operator<=>(const Likelihood&) const = default;
};

class BranchFinder {
 public:
  BranchFinder(const InspectionIndex& job, const Cause& cause, const RankPaths& paths, const ValueDifferences& values)
      : job_(job), cause_(cause), paths_(paths), values_(values) {}

  // Innermost first.
  std::vector<OwnBranch> CandidatesOf(const Side& side, const Side* other) const {
    const std::vector<Branch>* branches = BranchesOf(job_, side);
    if (branches == nullptr ||
        (other != nullptr && (BranchesOf(job_, *other) == nullptr || !ShowsItsCall(side, *other)))) {
      return {};
    }
    const int parting = side.FrameOf(paths_.parting.value_or(-1));
    std::vector<OwnBranch> own;
    for (const Branch& branch : *branches) {
      const int call = side.CallAt(branch.frame);
      if (call < 0 || (other != nullptr && (Has(*other, call, branch) || IsStillAhead(*other, call, branch, side)))) {
        continue;
      }
      const OwnBranch one{&branch, &side, {call, branch.uses}};
      if (other != nullptr ? Counts(one, *other) : one.IsLoop()) own.push_back(one);
    }
    // Ranks that have gone round a loop a different number of times differ in all that is inside it.
    const auto loop = std::find_if(own.rbegin(), own.rend(),
                                   [&](const OwnBranch& one) { return one.IsLoop() && one.branch->frame <= parting; });
    if (loop != own.rend()) {
      own.erase(std::remove_if(own.begin(), loop.base(), [](const OwnBranch& one) { return !one.IsLoop(); }),
                loop.base());
    }
    return own;
  }

  Likelihood LikelihoodOf(const OwnBranch& one, const Side* other) const {
    const bool users = one.side->frames[one.branch->frame]->user;
    const bool shared = other != nullptr && other->FrameOf(one.named.call) >= 0;
    return {.two_ways = TookOtherWay(other, one) || (users && shared && one.branch->kind == BranchKind::kHandler),
            .never_taken = other != nullptr && HasTaken(*other, one) == false,
            .tests_rank = users && values_.TestsRank(one.branch->uses),
            .values_differ = values_.AnyDiffers(one.named) && !IsPeriodic(one.branch->source),
            .users = users,
            .shared = shared,
            .around = one.IsAround()};
  }

  void SortRanks(OwnBranch& one) const {
    one.out = paths_.elsewhere;
    for (const Side& side : paths_.sides) {
      if (BranchesOf(job_, side) == nullptr) continue;
      std::ranges::copy(side.ranks, std::back_inserter(Has(side, one.named.call, *one.branch) ? one.in : one.out));
    }
  }

 private:
  const Branch* Find(const Side& side, int call, int line) const {
    const auto is_it = [&](const Branch& branch) { return branch.line == line && side.CallAt(branch.frame) == call; };
    const std::vector<Branch>& branches = *BranchesOf(job_, side);
    const auto found = std::ranges::find_if(branches, is_it);
    return found != branches.end() ? &*found : nullptr;
  }

  // A library has many tests that every rank passes alike, so one of those needs evidence. Its loop counts if it is
  // that of the call which the others have come back from, and not over some list of its own.
  bool Counts(const OwnBranch& one, const Side& other) const {
    // A loop on one line says no more than the row of the rank that is in it.
    if (one.branch->line == one.side->frames[one.branch->frame]->line && !job_.WaitsInGroup(one.side->threads[0])) {
      return false;
    }
    const Likelihood likelihood = LikelihoodOf(one, &other);
    if (!one.IsLoop()) {
      return likelihood.two_ways || (!values_.AllAgree(one.named) && (likelihood.users || likelihood.values_differ));
    }
    const int parting = one.side->FrameOf(paths_.parting.value_or(-1));
    return likelihood.users || likelihood.shared ||
           (parting >= 0 && !one.branch->left && one.side->CallsBetween(parting, one.branch->frame) <= kCallsToALoop &&
            other.frames[other.FrameOf(*paths_.parting)]->line > one.side->frames[parting]->line);
  }

  // Whether the side has ever gone that way. Nothing if its code does not show.
  std::optional<bool> HasTaken(const Side& side, const OwnBranch& one) const {
    const Branch& branch = *one.branch;
    for (const Interned<Decision>& decision : job_.thread(side.threads[0]).decisions) {
      if (decision->line != branch.line || Basename(decision->file) != Basename(branch.file)) continue;
      const auto arm = std::ranges::find(decision->arms, branch.next_line, &Arm::line);
      if (arm != decision->arms.end()) return arm->ran;
    }
    return std::nullopt;
  }

  // A rank that waits for a loop's next item is on the loop's own line.
  bool Has(const Side& side, int call, const Branch& branch) const {
    const Branch* theirs = Find(side, call, branch.line);
    if (branch.kind != BranchKind::kLoop) return theirs != nullptr && theirs->next_line == branch.next_line;
    return theirs != nullptr || (side.FrameOf(call) >= 0 && side.frames[side.FrameOf(call)]->line == branch.line);
  }

  bool TookOtherWay(const Side* other, const OwnBranch& one) const {
    const Branch* theirs = other != nullptr ? Find(*other, one.named.call, one.branch->line) : nullptr;
    return theirs != nullptr && theirs->next_line != 0 && one.branch->next_line != 0;
  }

  // A rank that is above a test has yet to come to it. Only one that has made a call too many or too few may be there
  // because it is a round further.
  bool IsStillAhead(const Side& other, int call, const Branch& branch, const Side& side) const {
    const int shared = other.FrameOf(call) >= 0 ? call : paths_.parting.value_or(-1);
    const bool waits = job_.WaitsInGroup(other.threads[0]);
    if (shared < 0) return !waits;
    const int line = shared == call ? branch.line : side.frames[side.FrameOf(shared)]->line;
    if (other.frames[other.FrameOf(shared)]->line > line || Find(other, call, branch.line) != nullptr) return false;
    // The one that is late is somewhere else, whichever line comes first.
    if (!job_.WaitsInGroup(side.threads[0])) return false;
    return !waits ||
           (shared == call && std::ranges::count(*BranchesOf(job_, other), BranchKind::kLoop, &Branch::kind) == 0);
  }

  // Senders and receivers are meant to differ, as are the ranks of different groups. And a rank that has run ahead of
  // its GPU, or has gone on from a call in which they differed, is no longer where it made the call.
  bool ShowsItsCall(const Side& side, const Side& other) const {
    const int index = side.threads[0];
    if (!job_.WaitsInGroup(index)) return true;
    const GroupWait& wait = *job_.Awaited(index)->in_group;
    const Group& group = job_.inspection().groups[wait.group];
    const auto member = std::ranges::find(group.members, wait.rank, &Member::rank);
    const bool ran_ahead = group.on_device && wait.operation.sequence > 0 && member != group.members.end() &&
                           member->issued > wait.operation.sequence;
    const bool differed = std::ranges::any_of(
        cause_.evidence, [&](int one) { return job_.StatusOf(one) != nullptr && job_.StatusOf(one)->differs_at != 0; });
    return !IsTransfer(wait.operation) && !ran_ahead && !differed &&
           std::ranges::count(group.ranks, other.ranks[0]) > 0;
  }

  const InspectionIndex& job_;
  const Cause& cause_;
  const RankPaths& paths_;
  const ValueDifferences& values_;
};

std::string PositionInWords(const Branch& loop) {
  if (!loop.taken) return loop.left ? absl::StrCat(", with ", Count(*loop.left, "item"), " to come") : "";
  return absl::StrCat(", at item ", *loop.taken, loop.left ? absl::StrCat(" of ", *loop.taken + *loop.left) : "");
}

}  // namespace

Frame FrameOf(const Branch& branch, const Side& side) {
  Frame frame = *side.frames.at(branch.frame);
  frame.line = branch.line;
  frame.source = branch.source;
  return frame;
}

bool LeadsIntoBody(absl::string_view source, int line, int next_line) {
  const absl::string_view code = absl::StripTrailingAsciiWhitespace(source.substr(0, source.find("  #")));
  return absl::EndsWith(code, ":") && next_line - 1 == line;
}

Reason OwnBranch::InWords() const {
  const Frame place = FrameOf(*branch, *side);
  const std::string where = PlaceInWords(place);
  const std::string is_in = IsLoop()     ? absl::StrCat("in the loop at ", where)
                            : IsAround() ? absl::StrCat("inside ", where)
                            : branch->next_line > 0 && branch->next_line != branch->line
                                ? absl::StrCat("on the way from ", where, " to line ", branch->next_line)
                                : absl::StrCat("on a way that is chosen at ", where);
  return {Capitalised(absl::StrCat(RanksThat(in, "is ", "are "), is_in,
                                   IsLoop() && in.size() == 1 ? PositionInWords(*branch) : "", ", and ",
                                   RanksThat(out, "is not", "are not"))),
          IsLoop() ? "loop" : "branch", place, "", RarestFirst({{"in", in}, {"out", out}})};
}

std::vector<OwnBranch> BranchesOfSomeRanks(const InspectionIndex& job, const Cause& cause, const RankPaths& paths,
                                           const ValueDifferences& values) {
  const std::vector<Side>& sides = paths.sides;
  if (sides.empty() || (sides.size() == 1 && paths.elsewhere.empty())) return {};
  const BranchFinder finder(job, cause, paths, values);
  const auto other_of = [&](const Side* side) {
    return sides.size() == 1 ? nullptr : &sides[side == sides.data() ? 1 : 0];
  };
  std::vector<OwnBranch> found;
  for (const Side& side : std::span(sides).first(std::min<size_t>(sides.size(), 2))) {
    std::ranges::move(finder.CandidatesOf(side, other_of(&side)), std::back_inserter(found));
  }
  const auto likelihood_of = [&](const OwnBranch& one) { return finder.LikelihoodOf(one, other_of(one.side)); };
  std::ranges::stable_sort(found, std::greater(), likelihood_of);
  const auto in_shared_calls =
      std::ranges::count_if(found, [&](const OwnBranch& one) { return likelihood_of(one).shared; });
  std::vector<OwnBranch> named;
  for (OwnBranch& one : found) {
    const Likelihood likelihood = likelihood_of(one);
    one.shown = likelihood.IsShown();
    one.alone =
        likelihood.shared && in_shared_calls == 1 && !(IsPeriodic(one.branch->source) && values.AnyDiffers(one.named));
    // A second is named only if nothing decides between them: it is the other side's, or a loop around the first.
    const bool rivals =
        !named.empty() && !named[0].shown &&
        (named[0].side != one.side ? likelihood.shared : named[0].IsLoop() && one.IsLoop() && likelihood.users);
    if (!named.empty() && !rivals) continue;
    finder.SortRanks(one);
    named.push_back(std::move(one));
    if (named.size() == kMaxBranchesNamed) break;
  }
  return named;
}

}  // namespace torchbpf
