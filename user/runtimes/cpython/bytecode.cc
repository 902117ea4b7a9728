#include "runtimes/cpython/bytecode.h"

#include <algorithm>
#include <array>
#include <utility>

#include "runtimes/cpython/code_tables.h"

namespace torchbpf::python {
namespace {

constexpr size_t kMaxCodeSize = 128 << 10;

// Each string has a letter for each opcode. A specialised or instrumented one has those of its base.
struct Opcodes {
  int minor;
  uint16_t fresh_counter;
  absl::string_view flows;
  absl::string_view targets;  // The argument counts forwards (+), backwards (-) or from the start (=).
  absl::string_view caches;   // In hexadecimal.
  // It loads a variable (l), two (L), one after a store (s), a cell (c), a global (g), a name (n) or an attribute (a),
  // it calls ((), or it does nothing (-).
  absl::string_view operands;
  absl::string_view traces;  // It is specialised (s), or its first cache counts towards that (c).
};

#include "runtimes/cpython/opcodes.inc"

// kNowhere unless an instruction starts there.
int InstructionStartingAt(const Instructions& instructions, int64_t offset) {
  const auto found = std::ranges::lower_bound(instructions, offset, {}, &Instruction::offset);
  return found != instructions.end() && found->offset == offset ? static_cast<int>(found - instructions.begin())
                                                                : kNowhere;
}

void SetOperand(char letter, int minor, uint32_t argument, Instruction& instruction) {
  const auto set = [&](Operand operand, uint32_t name) {
    instruction.operand = operand;
    instruction.name = static_cast<int>(std::min<uint32_t>(name, kMaxItems));
  };
  if (letter == 'l' || letter == 'c') set(letter == 'c' && minor < 11 ? Operand::kCell : Operand::kVariable, argument);
  if (letter == 'L' || letter == 's') set(Operand::kVariable, argument & 15);
  if (letter == 'L') instruction.first_variable = static_cast<int>(argument >> 4 & 15);
  if (letter == 'g' || letter == 'n') set(Operand::kGlobal, argument >> (letter == 'g' && minor >= 11 ? 1 : 0));
  if (letter == 'a') set(Operand::kAttribute, argument >> (minor >= 12 ? 1 : 0));
  if (letter == '(' || letter == '-') instruction.operand = letter == '(' ? Operand::kCall : Operand::kNothing;
}

// A build that does not specialise leaves its counters at 0.
Trace TraceAt(const Opcodes& opcodes, absl::string_view code, size_t offset) {
  const char letter = opcodes.traces[static_cast<uint8_t>(code[offset])];
  if (letter != 'c' || offset + 3 >= code.size()) return letter == 's' ? Trace::kRan : Trace::kUnknown;
  const int counter = static_cast<uint8_t>(code[offset + 2]) | static_cast<uint8_t>(code[offset + 3]) << 8;
  return counter == opcodes.fresh_counter ? Trace::kFresh : counter != 0 ? Trace::kRan : Trace::kUnknown;
}

// Sets all but `handler`.
std::optional<Instructions> SplitIntoInstructions(const Opcodes& opcodes, const Bytecode& bytecode) {
  const std::string& code = bytecode.code;
  const std::vector<int> lines = LinesOfUnits(bytecode.minor, bytecode.lines, bytecode.first_line, code.size() / 2);
  Instructions instructions;
  std::vector<std::pair<size_t, int64_t>> jumps;
  uint32_t argument = 0;
  for (int offset = 0; offset + 1 < std::ssize(code);) {
    const auto opcode = static_cast<uint8_t>(code[offset]);
    const auto flow = static_cast<Flow>(opcodes.flows[opcode]);
    if (flow == Flow::kUnknown) return std::nullopt;
    const char caches = opcodes.caches[opcode];
    const int end = offset + 2 + 2 * (caches <= '9' ? caches - '0' : caches - 'a' + 10);
    argument |= static_cast<uint8_t>(code[offset + 1]);
    if (const char way = opcodes.targets[opcode]; way != '.') {
      const int64_t distance = int64_t{argument} * (bytecode.minor >= 10 ? 2 : 1);
      jumps.emplace_back(instructions.size(), way == '=' ? distance : way == '+' ? end + distance : end - distance);
    }
    const bool goes_on = flow != Flow::kReturn && flow != Flow::kRaise && flow != Flow::kJump;
    instructions.push_back(
        {offset, lines[offset / 2], flow, goes_on ? static_cast<int>(instructions.size()) + 1 : kNowhere});
    SetOperand(opcodes.operands[opcode], bytecode.minor, argument, instructions.back());
    instructions.back().trace = TraceAt(opcodes, code, offset);
    argument = flow == Flow::kExtend ? argument << 8 : 0;
    offset = end;
  }
  // A module starts on line 0, but only a broken table leaves the end there.
  if (instructions.empty() || instructions.back().next != kNowhere || instructions.back().line == 0) {
    return std::nullopt;
  }
  for (const auto& [index, offset] : jumps) {
    instructions[index].target = InstructionStartingAt(instructions, offset);
    if (instructions[index].target == kNowhere) return std::nullopt;
  }
  return instructions;
}

// An `await` compiles to a loop, which is none of the program's. Its jump back is made to go on instead.
void StraightenAwaits(Instructions& instructions) {
  for (Instruction& jump : instructions) {
    if (jump.flow == Flow::kJump && instructions[jump.target].flow == Flow::kSend) {
      jump.target = instructions[jump.target].target;
    }
  }
}

bool AddHandlersFromTable(absl::string_view table, Instructions& instructions) {
  auto instruction = instructions.begin();
  for (const HandlerRange& handler : HandlersIn(table)) {
    const int target = InstructionStartingAt(instructions, handler.target);
    if (target == kNowhere) return false;
    for (; instruction != instructions.end() && instruction->offset < handler.end; ++instruction) {
      if (instruction->offset >= handler.start) instruction->handler = target;
    }
  }
  return true;
}

// Follows control from the start, to cut off dead code and, until 3.10, to find the handler of each instruction.
void FollowBlocks(Instructions& instructions) {
  struct Block {
    int handler;
    int outer;
  };
  std::vector<Block> blocks = {{kNowhere, 0}};
  std::vector<bool> reached(instructions.size());
  for (std::vector<std::pair<int, int>> left = {{0, 0}}; !left.empty();) {
    auto [index, block] = left.back();
    left.pop_back();
    if (index == kNowhere || reached[index]) continue;
    reached[index] = true;
    Instruction& instruction = instructions[index];
    left.emplace_back(instruction.handler, 0);
    if (block != 0) instruction.handler = blocks[block].handler;
    if (instruction.flow == Flow::kPushBlock) {
      // The handler runs in a block of its own, which catches nothing.
      blocks.push_back({blocks[block].handler, block});
      left.emplace_back(instruction.target, static_cast<int>(blocks.size()) - 1);
      blocks.push_back({std::exchange(instruction.target, kNowhere), block});
      block = static_cast<int>(blocks.size()) - 1;
    } else if (instruction.flow == Flow::kPopBlock) {
      block = blocks[block].outer;
    }
    left.emplace_back(instruction.target, block);
    left.emplace_back(instruction.next, block);
  }
  for (size_t index = 0; index < instructions.size(); ++index) {
    if (!reached[index]) instructions[index] = {instructions[index].offset, instructions[index].line};
  }
}

}  // namespace

std::optional<Instructions> DecodeBytecode(const Bytecode& bytecode) {
  const auto opcodes = std::ranges::find(kOpcodes, bytecode.minor, &Opcodes::minor);
  if (opcodes == kOpcodes.end() || bytecode.code.size() > kMaxCodeSize) return std::nullopt;
  std::optional<Instructions> instructions = SplitIntoInstructions(*opcodes, bytecode);
  if (!instructions || !AddHandlersFromTable(bytecode.handlers, *instructions)) return std::nullopt;
  StraightenAwaits(*instructions);
  FollowBlocks(*instructions);
  return instructions;
}

std::optional<Instructions> ReadInstructions(Objects& objects, Address code) {
  const Layout& layout = objects.layout();
  Memory& memory = objects.memory();
  if (layout.assumed || objects.TypeName(code) != "code") return std::nullopt;
  Bytecode bytecode{.minor = layout.minor,
                    .first_line = memory.Read<int32_t>(code + layout.code_first_line).value_or(0),
                    .lines = objects.Bytes(memory.Follow(code, layout.code_lines))};
  if (layout.minor < 11) {
    bytecode.code = objects.Bytes(memory.Follow(code, layout.code_bytes));
    return DecodeBytecode(bytecode);
  }
  const uint64_t units = objects.FirstField(code);
  if (units > kMaxCodeSize / 2) return std::nullopt;
  bytecode.code.resize(2 * units);
  const Address handlers = memory.Follow(code, layout.code_handlers);
  bytecode.handlers = objects.Bytes(handlers);
  // A table that cannot be read must not pass for an empty one.
  if (memory.Read<uint64_t>(handlers + layout.body) != bytecode.handlers.size() ||
      !memory.ReadBytes(code + layout.code_instructions, bytecode.code.data(), bytecode.code.size())) {
    return std::nullopt;
  }
  return DecodeBytecode(bytecode);
}

std::vector<int> LinesThatCall(Objects& objects, Address code, absl::string_view method) {
  const std::vector<Address> names = objects.Elements(objects.memory().Follow(code, objects.layout().code_names));
  const auto found = std::ranges::find_if(names, [&](Address name) { return objects.String(name) == method; });
  if (found == names.end()) return {};
  std::vector<int> lines;
  for (const Instruction& instruction : ReadInstructions(objects, code).value_or(Instructions())) {
    if (instruction.flow == Flow::kMethod && instruction.name == found - names.begin()) {
      lines.push_back(instruction.line);
    }
  }
  return lines;
}

int InstructionAt(const Instructions& instructions, int offset) {
  const auto after = std::ranges::upper_bound(instructions, offset, {}, &Instruction::offset);
  return static_cast<int>(after - instructions.begin()) - 1;
}

}  // namespace torchbpf::python
