#include "analysis/rank_paths.h"

#include <algorithm>
#include <map>

#include "absl/strings/match.h"
#include "analysis/advice.h"
#include "analysis/location.h"
#include "base/id_set.h"
#include "base/paths.h"
#include "rules/user_code.h"

namespace torchbpf {
namespace {

// A rank's thread that waits for the others, or that they wait for. Its further threads only explain that one's wait.
std::vector<std::pair<int, int>> ThreadsOfRanks(const InspectionIndex& job, const Cause& cause) {
  std::vector<int> named = cause.culprits;
  named.insert(named.end(), cause.waiters.begin(), cause.waiters.end());
  IdSet resources;
  IdSet awaited;
  for (const int index : named) {
    if (!job.WaitsInGroup(index) || !resources.Add(job.ResourceOf(index))) continue;
    for (const Party& party : job.PartiesOf(index)) awaited.Add(party.tid);
  }
  std::vector<std::pair<int, int>> threads;
  IdSet ranks;
  for (const int index : named) {
    const Thread& thread = job.thread(index);
    const std::optional<int> rank = job.RankOf(thread.pid);
    const bool stands_for_rank = job.WaitsInGroup(index) || awaited.Has(thread.tid);
    if (!rank || job.RankIsShared(*rank) || !stands_for_rank || !thread.stack || job.FromDump(index)) continue;
    if (std::ranges::any_of(*thread.stack, &Frame::python) && ranks.Add(*rank)) {
      threads.emplace_back(index, *rank);
    }
  }
  return threads;
}

// Hosts may keep one file in different folders.
using Function = std::tuple<absl::string_view, absl::string_view, absl::string_view>;
Function FunctionOf(const Frame& frame) { return {Basename(frame.file), frame.scope, frame.function}; }

// A function that a library defines inside another is mostly a decorator's.
bool IsPlumbing(const Frame& frame) {
  return IsWrapper(frame) || IsStandardLibrary(frame.file) || absl::StrContains(frame.scope, "<locals>");
}

class SideSorter {
 public:
  void Add(const Stack& stack, int thread, int rank) {
    const auto [known, is_new] = by_stack_.try_emplace(stack.get());
    if (is_new) known->second = SideOf(*stack);
    sides_[known->second].threads.push_back(thread);
    sides_[known->second].ranks.push_back(rank);
  }

  std::vector<Side> sides() && { return std::move(sides_); }

 private:
  size_t SideOf(const std::vector<Frame>& stack) {
    Side side;
    std::vector<std::pair<int, int>> lines;
    std::map<Function, int> depths;  // Of recursion.
    for (auto frame = stack.rbegin(); frame != stack.rend(); ++frame) {
      if (!frame->python) continue;
      const Function function = FunctionOf(*frame);
      const int call = calls_.try_emplace({function, depths[function]++}, calls_.size()).first->second;
      // What a fork has copied is the parent's.
      if (StartsProcess(*frame)) std::ranges::fill(side.calls, -1);
      side.frames.push_back(&*frame);
      side.calls.push_back(frame->user || !IsPlumbing(*frame) ? call : -1);
      lines.emplace_back(call, frame->line);
    }
    const auto [slot, is_new] = by_lines_.try_emplace(std::move(lines), sides_.size());
    if (is_new) sides_.push_back(std::move(side));
    return slot->second;
  }

  std::vector<Side> sides_;
  absl::flat_hash_map<const void*, size_t> by_stack_;
  std::map<std::vector<std::pair<int, int>>, size_t> by_lines_;
  std::map<std::pair<Function, int>, int> calls_;
};

// Two lines that call the same function have not parted the ranks, unless nothing inside it has.
std::optional<int> PartingOf(const Side& one, const Side& other) {
  std::optional<int> first;
  for (int number = 0; number < std::ssize(one.frames); ++number) {
    const int theirs = one.calls[number] >= 0 ? other.FrameOf(one.calls[number]) : -1;
    if (theirs < 0 || one.frames[number]->line == other.frames[theirs]->line) continue;
    const int callee = one.CalleeOf(number);
    const bool rejoins = callee >= 0 && one.calls[callee] == other.CallAt(other.CalleeOf(theirs)) &&
                         !HasRole{FrameRole::kTensorLibrary}(*one.frames[callee]);
    if (!rejoins) return one.calls[number];
    first = first.value_or(one.calls[number]);
  }
  return first;
}

std::optional<int> EndOfCommonCalls(const Side& one, const Side& other) {
  std::optional<int> last;
  for (int own = one.CalleeOf(-1), theirs = other.CalleeOf(-1); own >= 0 && one.CallAt(own) == other.CallAt(theirs);
       own = one.CalleeOf(own), theirs = other.CalleeOf(theirs)) {
    last = one.calls[own];
  }
  return last;
}

}  // namespace

// The task names the exception, if one has ended the program.
bool HasFinished(const Thread& thread) {
  return IsShuttingDown(thread) && !absl::StrContains(thread.task->what, " after ");
}

int Side::CallsBetween(int one, int other) const {
  const auto [outer, inner] = std::minmax(one, other);
  return static_cast<int>(
      std::count_if(calls.begin() + outer + 1, calls.begin() + inner + 1, [](int call) { return call >= 0; }));
}

int Side::FrameOf(int call) const {
  const auto found = std::ranges::find(calls, call);
  return call >= 0 && found != calls.end() ? static_cast<int>(found - calls.begin()) : -1;
}

int Side::CalleeOf(int number) const {
  const auto found = std::find_if(calls.begin() + number + 1, calls.end(), [](int call) { return call >= 0; });
  return found != calls.end() ? static_cast<int>(found - calls.begin()) : -1;
}

RankPaths PathsOf(const InspectionIndex& job, const Cause& cause) {
  RankPaths paths;
  for (const Party& party : cause.gone) {
    if (party.rank && party.ending == Ending{GoneReason::kExitedWithStatus, 0}) paths.elsewhere.push_back(*party.rank);
  }
  SideSorter sorter;
  for (const auto& [index, rank] : ThreadsOfRanks(job, cause)) {
    const Thread& thread = job.thread(index);
    if (IsShuttingDown(thread) && !job.WaitsInGroup(index)) {
      if (HasFinished(thread)) paths.elsewhere.push_back(rank);
    } else {
      sorter.Add(thread.stack, index, rank);
    }
  }
  paths.sides = std::move(sorter).sides();
  if (paths.sides.size() < 2) return paths;
  std::stable_sort(paths.sides.begin() + 1, paths.sides.end(),
                   [](const Side& one, const Side& other) { return one.ranks.size() > other.ranks.size(); });
  paths.parting = PartingOf(paths.sides[0], paths.sides[1]);
  paths.last_shared = paths.parting ? paths.parting : EndOfCommonCalls(paths.sides[0], paths.sides[1]);
  return paths;
}

}  // namespace torchbpf
