// The instructions of a Python function, and where control goes from each.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtimes/cpython/objects.h"

namespace torchbpf::python {

// The values are the letters of opcodes.inc.
enum class Flow : char {
  kUnknown = '_',  // No opcode, or one that a tracing function or the JIT has put in the place of the real one.
  kNext = '.',
  kExtend = 'x',  // Holds the higher bits of the next one's argument.
  kMethod = 'm',  // Looks up a method, or from 3.12 any attribute, and goes on.
  kReturn = 'r',
  kRaise = '!',
  kJump = 'j',
  kBranch = 'b',
  kIterate = 'f',    // Jumps once its iterator is exhausted.
  kSend = 's',       // Jumps once what it awaits has finished.
  kPushBlock = '(',  // Until 3.10, these two say which handler is in force.
  kPopBlock = ')',
};

inline constexpr int kNowhere = -1;

// What an instruction has to do with the expressions that name an object, such as `len(self.items)`.
enum class Operand : char {
  kOther,
  kNothing,   // It leaves the value stack as it is.
  kVariable,  // It loads one of the frame's slots.
  kCell,      // Until 3.10, these are numbered from the first slot that holds a cell.
  kGlobal,    // These two go by the code's names.
  kAttribute,
  kCall,
};

// From 3.11 the interpreter rewrites some instructions when it runs them. 3.11 starts with that only once a function
// has been called, or has gone round a loop, eight times.
enum class Trace : char { kUnknown, kFresh, kRan };

struct Instruction {
  int offset = 0;  // In bytes.
  int line = 0;
  Flow flow = Flow::kNext;
  // Indices of instructions. All three are kNowhere in one that control cannot reach.
  int next = kNowhere;
  int target = kNowhere;
  int handler = kNowhere;
  Operand operand = Operand::kOther;
  Trace trace = Trace::kUnknown;
  int name = kNowhere;            // The index of what it loads.
  int first_variable = kNowhere;  // If it loads two variables, `name` is the second.
};

using Instructions = std::vector<Instruction>;

// The parts of a code object, as they are in memory.
struct Bytecode {
  int minor = 0;
  int first_line = 0;
  std::string code;
  std::string lines;
  std::string handlers;
};

// Nothing for garbage, a version that we do not know, a huge function, or one that has an opcode of Flow::kUnknown.
std::optional<Instructions> DecodeBytecode(const Bytecode& bytecode);
std::optional<Instructions> ReadInstructions(Objects& objects, Address code);

// The lines on which the code calls a method of this name.
std::vector<int> LinesThatCall(Objects& objects, Address code, absl::string_view method);

// A frame's offset may lie in the inline caches of its instruction. kNowhere if it is negative.
int InstructionAt(const Instructions& instructions, int offset);

}  // namespace torchbpf::python
