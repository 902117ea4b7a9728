#include "target/accessors.h"
#include "target/instructions.h"

namespace torchbpf {
namespace {

bool IsField(const cs_x86_op& operand, size_t bytes) {
  return operand.type == X86_OP_MEM && operand.size == bytes && operand.mem.base != X86_REG_INVALID &&
         operand.mem.base != X86_REG_RIP && operand.mem.base != X86_REG_RSP && operand.mem.disp >= 0;
}

}  // namespace

Accesses X86Accesses(absl::string_view code, size_t bytes) {
  Accesses accesses;
  ForEachInstruction(CS_ARCH_X86, CS_MODE_64, code, [&](const cs_insn& instruction) {
    if (instruction.id != X86_INS_MOV && instruction.id != X86_INS_MOVZX) return;
    const cs_x86_op& to = instruction.detail->x86.operands[0];
    const cs_x86_op& from = instruction.detail->x86.operands[1];
    if (IsField(from, bytes)) accesses.loads.push_back(from.mem.disp);
    if (IsField(to, bytes) && from.type == X86_OP_IMM) accesses.constants.push_back(from.imm);
  });
  return accesses;
}

}  // namespace torchbpf
