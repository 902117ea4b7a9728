#include "analysis/branches.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "base/paths.h"
#include "base/text.h"
#include "rules/frame_roles.h"

namespace torchbpf {
namespace {

using BranchList = std::vector<const Branch*>;

// Hosts may keep one file in different folders.
template <typename Place>
bool InFunctionOf(const Branch& branch, const Place& place) {
  return branch.function == place.function && Basename(branch.file) == Basename(place.file);
}

bool IsSameTest(const Branch& one, const Branch& other) { return one.line == other.line && InFunctionOf(one, other); }

bool IsLoopTest(const Branch& branch) { return StartsWithAny(branch.source, {"for ", "async for ", "while "}); }

// Not a loop, a handler or a part of a longer statement.
bool IsWholeIf(const Branch& branch) {
  return branch.next_line != 0 && StartsWithAny(branch.source, {"if ", "if(", "elif ", "case "}) &&
         absl::StrContains(branch.source, ':');
}

// Outermost first.
BranchList TakenOnlyBy(const Thread& thread, const Thread& other) {
  BranchList own;
  for (auto branch = thread.branches->rbegin(); branch != thread.branches->rend(); ++branch) {
    const auto is_same = [&](const Branch& theirs) {
      return IsSameTest(*branch, theirs) && branch->next_line == theirs.next_line;
    };
    if (std::ranges::none_of(*other.branches, is_same)) own.push_back(&*branch);
  }
  return own;
}

// The innermost one, or null.
const Frame* FrameInFunctionOf(const Branch& branch, const Thread& thread) {
  if (!thread.stack) return nullptr;
  const auto found =
      std::ranges::find_if(*thread.stack, [&](const Frame& frame) { return InFunctionOf(branch, frame); });
  return found != thread.stack->end() ? &*found : nullptr;
}

// The decorator's test is in a library, and so among no thread's branches.
bool InRankZeroOnly(const Thread& thread) {
  return thread.stack && std::ranges::any_of(*thread.stack, HasRole{FrameRole::kRunsOnOneRank});
}

// For a thread that is under tests which `other` is not, while `other` is under none of its own. What lies inside a
// loop is left out, as the ranks may just have gone round that a different number of times.
Parting InnermostOf(const BranchList& own, const Thread& other) {
  // Without its text, a test may be a loop's. But if it is the only one, and `other` is past it, it has parted them.
  if (const Branch& only = *own[0]; own.size() == 1 && only.source.empty() && only.next_line > only.line) {
    const Frame* frame = FrameInFunctionOf(only, other);
    if (frame == nullptr || frame->line <= only.line) return {};
    return {.test = absl::StrCat(Basename(only.file), ":", only.line), .certain = true};
  }
  const auto end = std::ranges::find_if_not(own, [](const Branch* branch) { return IsWholeIf(*branch); });
  if (end == own.begin()) return {};
  // One that is above the first of the tests has yet to come to them, unless it is in a later round of a loop.
  const Frame* above = FrameInFunctionOf(*own[0], other);
  if (above != nullptr && above->line <= own[0]->line && std::ranges::none_of(*other.branches, IsLoopTest)) return {};
  // Where `other` is not in the function, a library may have called that on some ranks only.
  return {.test = (*std::prev(end))->source, .certain = own.size() == 1 && above != nullptr};
}

}  // namespace

std::optional<Parting> PartingOf(const Thread& first, const Thread& second) {
  if (const bool decorated = InRankZeroOnly(first); decorated != InRankZeroOnly(second)) {
    return Parting{"@rank_zero_only", true, decorated, !decorated};
  }
  const BranchList of_first = TakenOnlyBy(first, second);
  const BranchList of_second = TakenOnlyBy(second, first);
  if (of_first.empty() && of_second.empty()) return std::nullopt;
  if (!of_first.empty() && !of_second.empty()) {
    // If each is under a test of its own, either may have skipped the other's.
    const Branch& one = *of_first[0];
    const Branch& other = *of_second[0];
    return IsSameTest(one, other) && IsWholeIf(one) && IsWholeIf(other) ? Parting{one.source, true, true, true}
                                                                        : Parting{};
  }
  Parting parting = of_second.empty() ? InnermostOf(of_first, second) : InnermostOf(of_second, first);
  if (!parting.test.empty()) (of_second.empty() ? parting.first_is_under : parting.second_is_under) = true;
  return parting;
}

}  // namespace torchbpf
