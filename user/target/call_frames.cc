#include "target/call_frames.h"

#include <dwarf.h>

#include "absl/container/inlined_vector.h"
#include "target/link_register.h"

namespace torchbpf {
namespace {

std::optional<uint64_t> Constant(const DwarfOperation& op, const user_registers& registers, uint64_t frame_address) {
  const auto value_of = [&](uint64_t number) { return number < REGISTER_COUNT ? registers.value[number] : 0; };
  if (op.atom >= DW_OP_lit0 && op.atom <= DW_OP_lit31) return op.atom - DW_OP_lit0;
  if (op.atom >= DW_OP_const1u && op.atom <= DW_OP_consts) return op.number;
  if (op.atom >= DW_OP_breg0 && op.atom <= DW_OP_breg31) return value_of(op.atom - DW_OP_breg0) + op.number;
  if (op.atom == DW_OP_bregx) return value_of(op.number) + op.number2;
  if (op.atom == DW_OP_regx) return value_of(op.number);
  if (op.atom == DW_OP_call_frame_cfa) return frame_address;
  return std::nullopt;
}

std::optional<uint64_t> Combine(uint8_t atom, uint64_t left, uint64_t right) {
  switch (atom) {
    case DW_OP_plus:
      return left + right;
    case DW_OP_minus:
      return left - right;
    case DW_OP_mul:
      return left * right;
    case DW_OP_and:
      return left & right;
    case DW_OP_shl:
      return left << (right & 63);
    case DW_OP_ge:
      return static_cast<int64_t>(left) >= static_cast<int64_t>(right);
    default:
      return std::nullopt;
  }
}

// Knows the operations that compilers and linkers put in call frame rules: those of PLT stubs, signal frames and
// realigned stacks.
std::optional<uint64_t> Evaluate(const DwarfExpression& ops, const user_registers& registers, uint64_t frame_address,
                                 Memory& memory) {
  absl::InlinedVector<uint64_t, 8> stack;
  for (const DwarfOperation& op : ops) {
    if (const std::optional<uint64_t> constant = Constant(op, registers, frame_address)) {
      stack.push_back(*constant);
      continue;
    }
    if (stack.empty()) return std::nullopt;
    const uint64_t top = stack.back();
    stack.pop_back();
    if (op.atom == DW_OP_drop) continue;
    std::optional<uint64_t> result;
    if (op.atom == DW_OP_stack_value) {
      result = top;
    } else if (op.atom == DW_OP_plus_uconst) {
      result = top + op.number;
    } else if (op.atom == DW_OP_deref) {
      result = memory.Read<uint64_t>(top);
    } else if (!stack.empty()) {
      result = Combine(op.atom, stack.back(), top);
      stack.pop_back();
    }
    if (!result) return std::nullopt;
    stack.push_back(*result);
  }
  if (stack.empty()) return std::nullopt;
  return stack.back();
}

}  // namespace

std::optional<CallerFrame> StepToCaller(const FrameRules& rules, const user_registers& registers, Memory& memory) {
  const std::optional<uint64_t> frame_address = Evaluate(rules.frame_address, registers, 0, memory);
  if (!frame_address) return std::nullopt;

  CallerFrame caller{.interrupted = rules.signal_frame};
  // A callee-saved register without a rule is unchanged. libdw's defaults leave out rbx, so we do not ask it.
  for (const int number : kCalleeSaved) caller.registers.value[number] = registers.value[number];
  caller.registers.value[REG_SP] = *frame_address;
  for (const auto& [number, ops] : rules.saved) {
    if (ops.empty() || number < 0 || number >= REGISTER_COUNT) return std::nullopt;
    std::optional<uint64_t> value = Evaluate(ops, registers, *frame_address, memory);
    const bool is_location = ops.back().atom != DW_OP_stack_value && ops.back().atom != DW_OP_regx;
    if (value && is_location) value = memory.Read<uint64_t>(*value);
    if (number != REG_RETURN_ADDRESS) {
      caller.registers.value[number] = value.value_or(0);
      continue;
    }
    // A link register that is not known must not pass for the end of the stack.
    if (!value || (kHasLinkRegister && *value == 0 && !is_location)) return std::nullopt;
    caller.registers.value[REG_IP] = *value;
  }
  return caller;
}

}  // namespace torchbpf
