#include "process/accessors.h"

#include <Zydis/Zydis.h>

#include <algorithm>
#include <array>

namespace torchbpf {
namespace {

constexpr size_t kMaxFunctionSize = 8192;

absl::string_view CodeOf(ElfFile& file, absl::string_view function) {
  const std::optional<Symbol> symbol = file.Find(function);
  size_t size = 0;
  const char* image = elf_rawfile(file.elf(), &size);
  if (!symbol || image == nullptr) return "";
  const size_t offset = std::min<size_t>(file.FileOffsetOf(symbol->address).value_or(size), size);
  return absl::string_view(image, size).substr(offset, std::min<size_t>(symbol->size, kMaxFunctionSize));
}

bool IsField(const ZydisDecodedOperand& operand) {
  return operand.type == ZYDIS_OPERAND_TYPE_MEMORY && operand.mem.base != ZYDIS_REGISTER_NONE &&
         operand.mem.base != ZYDIS_REGISTER_RIP && operand.mem.base != ZYDIS_REGISTER_RSP &&
         operand.mem.disp.value >= 0;
}

}  // namespace

Accesses AccessesOf(ElfFile& file, absl::string_view function, size_t bytes) {
  ZydisDecoder decoder;
  ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
  ZydisDecodedInstruction instruction;
  std::array<ZydisDecodedOperand, ZYDIS_MAX_OPERAND_COUNT> operands{};
  Accesses accesses;
  for (absl::string_view code = CodeOf(file, function);
       ZYAN_SUCCESS(ZydisDecoderDecodeFull(&decoder, code.data(), code.size(), &instruction, operands.data()));
       code.remove_prefix(instruction.length)) {
    const bool moves = instruction.mnemonic == ZYDIS_MNEMONIC_MOV || instruction.mnemonic == ZYDIS_MNEMONIC_MOVZX;
    if (moves && IsField(operands[1]) && operands[1].size == 8 * bytes)
      accesses.loads.push_back(operands[1].mem.disp.value);
    if (moves && IsField(operands[0]) && operands[0].size == 8 * bytes &&
        operands[1].type == ZYDIS_OPERAND_TYPE_IMMEDIATE) {
      accesses.constants.push_back(operands[1].imm.value.u);
    }
  }
  return accesses;
}

}  // namespace torchbpf
