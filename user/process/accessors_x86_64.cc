#include <capstone/capstone.h>

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "process/accessors.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxFunctionSize = 8192;

bool IsField(const cs_x86_op& operand, size_t bytes) {
  return operand.type == X86_OP_MEM && operand.size == bytes && operand.mem.base != X86_REG_INVALID &&
         operand.mem.base != X86_REG_RIP && operand.mem.base != X86_REG_RSP && operand.mem.disp >= 0;
}

}  // namespace

Accesses AccessesOf(ElfFile& file, absl::string_view function, size_t bytes) {
  const std::optional<Symbol> symbol = file.Find(function);
  csh decoder = 0;
  if (!symbol || cs_open(CS_ARCH_X86, CS_MODE_64, &decoder) != CS_ERR_OK) return {};
  cs_option(decoder, CS_OPT_DETAIL, CS_OPT_ON);
  cs_insn* instruction = cs_malloc(decoder);
  const absl::Cleanup tidy = [&] {
    cs_free(instruction, 1);
    cs_close(&decoder);
  };
  const std::string code = file.CodeAt(symbol->address, std::min<size_t>(symbol->size, kMaxFunctionSize));
  const auto* next = reinterpret_cast<const uint8_t*>(code.data());
  Accesses accesses;
  for (uint64_t left = code.size(), address = 0; cs_disasm_iter(decoder, &next, &left, &address, instruction);) {
    if (instruction->id != X86_INS_MOV && instruction->id != X86_INS_MOVZX) continue;
    const cs_x86_op& to = instruction->detail->x86.operands[0];
    const cs_x86_op& from = instruction->detail->x86.operands[1];
    if (IsField(from, bytes)) accesses.loads.push_back(from.mem.disp);
    if (IsField(to, bytes) && from.type == X86_OP_IMM) accesses.constants.push_back(from.imm);
  }
  return accesses;
}

}  // namespace torchbpf
