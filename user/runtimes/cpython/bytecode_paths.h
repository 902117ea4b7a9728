// What a function's jumps say about a position in it. Offsets are in bytes, as a frame has them.
#pragma once

#include <optional>
#include <set>
#include <vector>

#include "runtimes/cpython/bytecode.h"
#include "torchbpf/python_state.h"

namespace torchbpf::python {

// The instructions of the innermost loop around an offset, as a flag for each. Empty if it is in no loop.
std::vector<bool> InnermostLoop(const Instructions& instructions, int offset);

// Whether control can get from one offset to the other without an exception.
bool LeadsWithoutError(const Instructions& instructions, int from, int to);

// The lines of the `with` statements around an offset, outermost first. Until 3.9 the code does not tell them.
std::vector<int> LinesOfWithBlocks(const Instructions& instructions, int offset);

// The test on `line` sent control on to `next_line`. The jumps of one line count as one test.
struct Turn {
  int line = 0;
  int next_line = 0;  // 0 if several ways lead from there, as from the first line of a long `or`.
  BranchKind kind = BranchKind::kTest;
  bool iterates = false;  // It is a `for`, whose iterator is on the value stack.
};

// The turns that control must have taken to be at an offset, innermost first: those of the `if`, `for` and `while`
// statements around it, and of the tests before it that could have left by `return`, `continue` or `break`. A handler
// that it is in is a turn to its own line. Nothing if the offset cannot be reached, or lies behind too many tests.
std::optional<std::vector<Turn>> TurnsBefore(const Instructions& instructions, int offset);

// The tests, loops and handlers that decide whether, or how often, control comes to some of `lines`. Sets their `line`,
// `kind`, `collectives` and `each_way_has_one`.
std::vector<Decision> DecisionsOn(const Instructions& instructions, const std::set<int>& lines);

}  // namespace torchbpf::python
