#include "runtimes/cpython/bytecode_paths.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>

namespace torchbpf::python {
namespace {

constexpr int kMaxNestedLoops = 32;
constexpr size_t kMaxJumpsOnPath = 256;
constexpr size_t kLongestFunctionSearched = 4096;

// For each instruction, those that an edge leads to.
using Edges = std::vector<std::vector<int>>;

Edges EdgesOf(const Instructions& instructions, bool with_handlers) {
  Edges edges(instructions.size());
  for (size_t index = 0; index < edges.size(); ++index) {
    const Instruction& from = instructions[index];
    for (const int to : {from.next, from.target, with_handlers ? from.handler : kNowhere}) {
      if (to != kNowhere) edges[index].push_back(to);
    }
  }
  return edges;
}

Edges Reversed(const Edges& edges) {
  Edges reversed(edges.size());
  for (int from = 0; from < std::ssize(edges); ++from) {
    for (const int to : edges[from]) reversed[to].push_back(from);
  }
  return reversed;
}

// Flags `starts`, and all that they lead to over the edges that `follows(from, to)` accepts.
template <typename Filter>
std::vector<bool> Reached(const Edges& edges, std::vector<int> starts, Filter follows) {
  std::vector<bool> reached(edges.size());
  while (!starts.empty()) {
    const int from = starts.back();
    starts.pop_back();
    if (reached[from]) continue;
    reached[from] = true;
    for (const int to : edges[from]) {
      if (follows(from, to)) starts.push_back(to);
    }
  }
  return reached;
}

bool AnyEdge(int /*from*/, int /*to*/) { return true; }

bool IsConditional(const Instruction& instruction) {
  return instruction.flow == Flow::kBranch || instruction.flow == Flow::kIterate;
}

// Those from which control can get to a return, or to a loop's next round, without an exception.
std::vector<bool> GoesOn(const Instructions& instructions, const Edges& normal) {
  std::vector<int> ends;
  for (int index = 0; index < std::ssize(instructions); ++index) {
    const Instruction& instruction = instructions[index];
    const bool jumps_back = instruction.target != kNowhere && instruction.target <= index;
    if (jumps_back || instruction.flow == Flow::kReturn) ends.push_back(index);
  }
  return Reached(Reversed(normal), std::move(ends), AnyEdge);
}

bool IsFirstLineOf(const Instructions& instructions, const std::vector<bool>& loop, int line) {
  for (size_t index = 0; index < loop.size(); ++index) {
    if (loop[index] && instructions[index].line < line) return false;
  }
  return true;
}

class DecisionFinder {
 public:
  DecisionFinder(const Instructions& instructions, const std::set<int>& lines)
      : instructions_(instructions),
        lines_(lines),
        normal_(EdgesOf(instructions, /*with_handlers=*/false)),
        goes_on_(GoesOn(instructions, normal_)) {}

  std::vector<Decision> Find() && {
    std::set<int> handlers;
    size_t tried = 0;
    for (int index = 0; index < std::ssize(instructions_) && tried < kMaxJumpsOnPath; ++index) {
      const Instruction& one = instructions_[index];
      if (IsConditional(one)) {
        ++tried;
        Add(one.line, one.flow == Flow::kIterate ? BranchKind::kLoop : BranchKind::kTest, index,
            {one.next, one.target});
      }
      if (one.handler != kNowhere && one.next != kNowhere && handlers.insert(one.handler).second &&
          one.handler + 1 < std::ssize(instructions_)) {
        ++tried;
        Add(instructions_[one.handler + 1].line, BranchKind::kHandler, index, {one.next, one.handler});
      }
    }
    std::vector<Decision> found;
    for (auto& [line, decision] : decisions_) found.push_back(std::move(decision));
    return found;
  }

 private:
  // What only one way leads to, before control comes back to the same place. A way out of a loop decides on all of it.
  void Add(int line, BranchKind kind, int at, std::array<int, 2> ways) {
    if (!goes_on_[ways[0]] || !goes_on_[ways[1]]) return;
    const auto ahead_of = [&](int way) {
      return Reached(normal_, {way}, [&](int /*from*/, int to) { return to != at; });
    };
    const std::array ahead = {ahead_of(ways[0]), ahead_of(ways[1])};
    const std::vector<bool> loop = InnermostLoop(instructions_, instructions_[at].offset);
    const bool ends_loop = !loop.empty() && loop[ways[0]] != loop[ways[1]];
    // What follows a loop's own test is come to in the end, whichever way that goes now.
    const bool heads_loop = ends_loop && (kind == BranchKind::kLoop || IsFirstLineOf(instructions_, loop, line));
    std::array<std::set<int>, 2> own;
    for (size_t index = 0; index < instructions_.size(); ++index) {
      if (!lines_.contains(instructions_[index].line) || instructions_[index].operand != Operand::kCall) continue;
      if (ends_loop && loop[index]) {
        own.at(loop[ways[0]] ? 0 : 1).insert(instructions_[index].line);
      } else if (!heads_loop && ahead[0][index] != ahead[1][index]) {
        own.at(ahead[0][index] ? 0 : 1).insert(instructions_[index].line);
      }
    }
    if (own[0].empty() && own[1].empty()) return;
    Decision& decision = decisions_.try_emplace(line, Decision{.line = line, .kind = kind}).first->second;
    if (heads_loop) decision.kind = BranchKind::kLoop;
    decision.each_way_has_one = decision.each_way_has_one || (!own[0].empty() && !own[1].empty());
    own[0].merge(own[1]);
    own[0].insert(decision.collectives.begin(), decision.collectives.end());
    decision.collectives.assign(own[0].begin(), own[0].end());
  }

  const Instructions& instructions_;
  const std::set<int>& lines_;
  Edges normal_;
  std::vector<bool> goes_on_;
  std::map<int, Decision> decisions_;
};

class TurnFinder {
 public:
  TurnFinder(const Instructions& instructions, int here)
      : instructions_(instructions),
        here_(here),
        normal_(EdgesOf(instructions, /*with_handlers=*/false)),
        before_(Reversed(EdgesOf(instructions, /*with_handlers=*/true))),
        goes_on_(GoesOn(instructions, normal_)) {}

  // Whatever is on every path is on this one, so only its jumps need be tried.
  std::optional<std::vector<Turn>> Find() const {
    const std::vector<int> path = PathBackToStart();
    const auto jumps = std::ranges::count_if(path, [&](int index) { return IsConditional(instructions_[index]); });
    if (path.empty() || static_cast<size_t>(jumps) > kMaxJumpsOnPath) return std::nullopt;
    const std::vector<bool> without_exceptions = Reached(normal_, {0}, AnyEdge);
    std::vector<Turn> turns;
    if (IsChosenWithinLine()) turns.push_back({LineOf(here_), LineOf(here_)});
    std::set<int> tried = {LineOf(here_)};
    const std::vector<bool> unavoidable = OnEveryPath(path);
    for (size_t step = 1; step < path.size(); ++step) {
      const Instruction& instruction = instructions_[path[step]];
      if (instruction.handler == path[step - 1] && !without_exceptions[here_]) {
        // A handler's first instruction may have no line of its own.
        const int line = LineOf(path[step >= 2 ? step - 2 : 0]);
        turns.push_back({line, line, BranchKind::kHandler});
      } else if (IsConditional(instruction) && tried.insert(instruction.line).second) {
        const std::set<int> ways = WaysFrom(instruction.line);
        size_t meeting = step - 1;
        while (meeting > 0 && (!unavoidable[meeting] || LineOf(path[meeting]) == instruction.line)) --meeting;
        if (const Instruction* test = ways.size() == 1 ? Chooser(instruction.line, *ways.begin()) : nullptr) {
          turns.push_back(TurnAt(*test, *ways.begin()));
        } else if (ways.size() > 1 && CanPassBy(path[step], path[meeting])) {
          turns.push_back({instruction.line, 0});
        }
      }
    }
    return turns;
  }

 private:
  int LineOf(int index) const { return instructions_[index].line; }

  // The test of a `while` is on its loop's first line, and its other way leaves the loop. From 3.10 to 3.13 it is
  // compiled twice: before the loop, and at its end.
  Turn TurnAt(const Instruction& test, int way) const {
    Turn turn{test.line, LineOf(way), BranchKind::kLoop, test.flow == Flow::kIterate};
    const std::vector<bool> loop =
        turn.iterates ? std::vector<bool>() : InnermostLoop(instructions_, instructions_[way].offset);
    bool ends_loop = false;
    for (size_t index = 0; index < loop.size(); ++index) {
      const Instruction& one = instructions_[index];
      if (!loop[index]) continue;
      ends_loop = ends_loop || (one.line == test.line && IsConditional(one) && loop[one.next] != loop[one.target]);
    }
    if (!turn.iterates && !(ends_loop && IsFirstLineOf(instructions_, loop, test.line))) turn.kind = BranchKind::kTest;
    return turn;
  }

  // A shortest one. Empty if there is none.
  std::vector<int> PathBackToStart() const {
    std::vector<int> towards(instructions_.size(), kNowhere);
    std::vector<int> queue = {here_};
    towards[here_] = here_;
    for (size_t at = 0; at < queue.size(); ++at) {
      for (const int earlier : before_[queue[at]]) {
        if (towards[earlier] != kNowhere) continue;
        towards[earlier] = queue[at];
        queue.push_back(earlier);
      }
    }
    if (towards[0] == kNowhere) return {};
    std::vector<int> path = {0};
    while (path.back() != here_) path.push_back(towards[path.back()]);
    std::ranges::reverse(path);
    return path;
  }

  // For each step of such a path, whether no detour from an earlier step leads past it.
  std::vector<bool> OnEveryPath(const std::vector<int>& path) const {
    std::vector<int> step_of(instructions_.size(), kNowhere);
    for (int step = 0; step < std::ssize(path); ++step) step_of[path[step]] = step;
    std::vector<bool> unavoidable(path.size());
    std::vector<bool> seen(instructions_.size());
    int furthest = 0;
    for (int step = 0; step < std::ssize(path); ++step) {
      unavoidable[step] = furthest <= step;
      for (std::vector<int> left = before_[path[step]]; !left.empty();) {
        const int index = left.back();
        left.pop_back();
        furthest = std::max(furthest, step_of[index]);
        if (step_of[index] != kNowhere || seen[index]) continue;
        seen[index] = true;
        left.insert(left.end(), before_[index].begin(), before_[index].end());
      }
    }
    return unavoidable;
  }

  // As in `if done: finish()`.
  bool IsChosenWithinLine() const {
    const std::vector<bool> leads_here =
        Reached(before_, {here_}, [&](int /*later*/, int earlier) { return LineOf(earlier) == LineOf(here_); });
    return std::ranges::any_of(instructions_, [&](const Instruction& jump) {
      return jump.line == LineOf(here_) && IsConditional(jump) && leads_here[jump.next] != leads_here[jump.target];
    });
  }

  // Whether control can go from a jump to a return, or round a loop that both are in, without coming to where
  // its ways to here meet.
  bool CanPassBy(int jump, int meeting) const {
    const std::vector<bool> ahead = Reached(normal_, {jump}, [&](int /*from*/, int to) { return to != meeting; });
    for (size_t index = 0; index < ahead.size(); ++index) {
      if (ahead[index] && instructions_[index].flow == Flow::kReturn) return true;
    }
    if (std::ranges::none_of(before_[jump], [&](int earlier) -> bool { return ahead[earlier]; })) return false;
    const std::vector<bool> loop = InnermostLoop(instructions_, instructions_[jump].offset);
    return !loop.empty() && loop[meeting];
  }

  // The instructions to which control may have gone when it last left `line`. None unless all paths to here pass that.
  std::set<int> WaysFrom(int line) const {
    std::set<int> ways;
    const std::vector<bool> since = Reached(before_, {here_}, [&](int later, int earlier) {
      if (LineOf(earlier) == line) ways.insert(later);
      return LineOf(earlier) != line;
    });
    return since[0] ? std::set<int>() : ways;
  }

  // The jump on `line` that chooses between `entry` and something else, or null. A way that can only raise is no
  // choice, as a thread that took it would not be running on. Nor is the end of a `for`, at which all arrive.
  const Instruction* Chooser(int line, int entry) const {
    const std::vector<bool> leads_there = Reached(before_, {entry}, [&](int later, int earlier) {
      return LineOf(earlier) == line && instructions_[earlier].handler != later;
    });
    const auto found = std::ranges::find_if(instructions_, [&](const Instruction& jump) {
      if (jump.line != line || !IsConditional(jump)) return false;
      const auto takes = [&](int way, int other) { return leads_there[way] && !leads_there[other]; };
      if (jump.flow == Flow::kIterate) {
        return takes(jump.next, jump.target) && (goes_on_[jump.target] || ComesBackTo(jump));
      }
      return (takes(jump.next, jump.target) && goes_on_[jump.target]) ||
             (takes(jump.target, jump.next) && goes_on_[jump.next]);
    });
    return found != instructions_.end() ? &*found : nullptr;
  }

  bool ComesBackTo(const Instruction& loop) const {
    return Reached(before_, {static_cast<int>(&loop - instructions_.data())}, AnyEdge)[here_];
  }

  const Instructions& instructions_;
  int here_;
  Edges normal_;
  Edges before_;
  std::vector<bool> goes_on_;
};

}  // namespace

// The outermost loop is all that lies on a cycle through here. Without the edges to where that is entered, what still
// does is the next loop in.
bool LeadsWithoutError(const Instructions& instructions, int from, int to) {
  const int start = InstructionAt(instructions, from);
  const int end = InstructionAt(instructions, to);
  return start != kNowhere && end != kNowhere &&
         Reached(EdgesOf(instructions, /*with_handlers=*/false), {start}, AnyEdge)[end];
}

std::vector<bool> InnermostLoop(const Instructions& instructions, int offset) {
  const int here = InstructionAt(instructions, offset);
  if (here == kNowhere) return {};
  const Edges after = EdgesOf(instructions, /*with_handlers=*/true);
  const Edges before = Reversed(after);
  std::vector<bool> loop;
  std::vector<bool> open(instructions.size(), true);
  for (int depth = 0; depth < kMaxNestedLoops && open[here]; ++depth) {
    const auto is_open = [&](int /*from*/, int to) -> bool { return open[to]; };
    const std::vector<bool> ahead = Reached(after, {here}, is_open);
    if (std::ranges::none_of(before[here], [&](int earlier) -> bool { return ahead[earlier]; })) break;
    loop = Reached(before, {here}, [&](int /*from*/, int to) -> bool { return ahead[to]; });
    for (size_t index = 0; index < loop.size(); ++index) {
      open[index] = loop[index] && index != 0 &&
                    std::ranges::all_of(before[index], [&](int earlier) -> bool { return loop[earlier]; });
    }
  }
  return loop;
}

// The handler of a `with` is on that statement's line, which comes first, and soon tests what __exit__ has returned.
// Those of `except` and `finally` come after what they guard.
std::vector<int> LinesOfWithBlocks(const Instructions& instructions, int offset) {
  constexpr int kToTest = 4;
  std::vector<int> lines;
  int at = InstructionAt(instructions, offset);
  const int own = at != kNowhere ? instructions[at].line : 0;
  for (int depth = 0; at != kNowhere && depth < 2 * kMaxNestedLoops; ++depth) {
    at = instructions[at].handler;
    int test = at;
    while (test != kNowhere && test < at + kToTest && !IsConditional(instructions[test])) {
      test = instructions[test].next;
    }
    if (test != kNowhere && IsConditional(instructions[test]) && instructions[test].line <= own) {
      lines.insert(lines.begin(), instructions[test].line);
    }
  }
  return lines;
}

std::vector<Decision> DecisionsOn(const Instructions& instructions, const std::set<int>& lines) {
  return lines.empty() || instructions.size() > kLongestFunctionSearched ? std::vector<Decision>()
                                                                         : DecisionFinder(instructions, lines).Find();
}

std::optional<std::vector<Turn>> TurnsBefore(const Instructions& instructions, int offset) {
  const int here = InstructionAt(instructions, offset);
  return here != kNowhere ? TurnFinder(instructions, here).Find() : std::nullopt;
}

}  // namespace torchbpf::python
