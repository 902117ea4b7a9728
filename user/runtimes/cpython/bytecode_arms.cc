#include "runtimes/cpython/bytecode_arms.h"

#include <algorithm>

namespace torchbpf::python {
namespace {

// How control gets to an instruction.
struct Entrance {
  int ways = 0;
  int first_test = kNowhere;
  int tests = 0;
  bool by_exception = false;
};

std::vector<Entrance> EntrancesOf(const Instructions& instructions) {
  std::vector<Entrance> entrances(instructions.size());
  for (int index = 0; index < std::ssize(instructions); ++index) {
    const Instruction& from = instructions[index];
    if (from.handler != kNowhere) entrances[from.handler].by_exception = true;
    for (const int to : {from.next, from.target}) {
      if (to == kNowhere) continue;
      ++entrances[to].ways;
      if (from.flow == Flow::kBranch && entrances[to].tests++ == 0) entrances[to].first_test = index;
    }
  }
  return entrances;
}

// The instructions that follow one another from some start, and that control reaches in no other way.
struct Block {
  Trace trace = Trace::kUnknown;
  int last = 0;
};

Block BlockFrom(const Instructions& instructions, const std::vector<Entrance>& entrances, int start) {
  Block block;
  for (int index = start;; index = instructions[index].next) {
    const Instruction& instruction = instructions[index];
    block = {std::max(block.trace, instruction.trace), index};
    if (instruction.next == kNowhere || instruction.target != kNowhere || entrances[instruction.next].ways > 1) {
      return block;
    }
  }
}

// What the instructions that lead straight to this one show.
Trace TraceBefore(const Instructions& instructions, const std::vector<Entrance>& entrances, int index) {
  Trace trace = instructions[index].trace;
  for (; index > 0 && entrances[index].ways == 1 && instructions[index - 1].next == index &&
         instructions[index - 1].target == kNowhere;
       --index) {
    trace = std::max(trace, instructions[index - 1].trace);
  }
  return trace;
}

// From 3.14 a jump that is not taken is followed by a marker on its own line.
int FirstLineFrom(const Instructions& instructions, int index) {
  const Instruction& first = instructions[index];
  return first.operand == Operand::kNothing && first.next != kNowhere && index > 0 &&
                 instructions[index - 1].line == first.line
             ? instructions[first.next].line
             : first.line;
}

bool EndsRoundOrCall(const Instructions& instructions, int index) {
  const Instruction& instruction = instructions[index];
  return instruction.flow == Flow::kReturn || (instruction.flow == Flow::kJump && instruction.target < index);
}

}  // namespace

std::map<int, Decision> ArmsIn(const Instructions& instructions) {
  if (std::ranges::count(instructions, Trace::kRan, &Instruction::trace) == 0) return {};
  const std::vector<Entrance> entrances = EntrancesOf(instructions);
  std::map<int, Decision> decisions;
  // The compiler makes several copies of some lines.
  const auto add = [&](int line, const Arm& arm) -> Decision& {
    Decision& decision = decisions.try_emplace(line, Decision{.line = line}).first->second;
    const auto known = std::ranges::find(decision.arms, arm.line, &Arm::line);
    (known != decision.arms.end() ? *known : decision.arms.emplace_back(arm)).ran |= arm.ran;
    return decision;
  };
  for (int start = 0; start < std::ssize(instructions); ++start) {
    const Entrance& entrance = entrances[start];
    const bool handler = entrance.by_exception && entrance.ways == 0;
    if (!handler && (entrance.tests == 0 || entrance.tests != entrance.ways)) continue;
    const Block block = BlockFrom(instructions, entrances, start);
    if (block.trace == Trace::kUnknown) continue;
    const bool ran = block.trace == Trace::kRan;
    if (handler) {
      // Its first instruction has no line of its own.
      const int line = instructions[std::min(start + 1, block.last)].line;
      add(line, {line, true, ran}).kind = BranchKind::kHandler;
      continue;
    }
    const Instruction& test = instructions[entrance.first_test];
    // A rank that has never come to a test has not decided it differently.
    if (FirstLineFrom(instructions, start) == test.line ||
        TraceBefore(instructions, entrances, entrance.first_test) == Trace::kFresh) {
      continue;
    }
    // The compiler also gives the last statement of a loop or a function an exit of its own.
    const int other = test.next == start ? test.target : test.next;
    const bool leaves =
        EndsRoundOrCall(instructions, block.last) && FirstLineFrom(instructions, other) > instructions[block.last].line;
    add(test.line, {FirstLineFrom(instructions, start), leaves, ran});
  }
  return decisions;
}

}  // namespace torchbpf::python
