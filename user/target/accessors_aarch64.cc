// An instruction has room for only 12 to 16 bits of a number, so large offsets and all constants are put together in
// registers first. This follows them through the code in its order, without regard to branches.
#include <map>

#include "base/text.h"
#include "target/accessors.h"
#include "target/instructions.h"

namespace torchbpf {
namespace {

struct RegisterContent {
  enum class Kind { kObject, kConstant, kNoObject } kind = Kind::kObject;
  uint64_t number = 0;  // The constant, or how far into the object it points.
};

class Aarch64Decoder {
 public:
  explicit Aarch64Decoder(size_t bytes) : bytes_(bytes) {}

  void Step(const cs_insn& instruction) {
    const cs_arm64& detail = instruction.detail->arm64;
    if (detail.op_count < 2 || detail.operands[0].type != ARM64_OP_REG) return;
    if (detail.operands[1].type == ARM64_OP_MEM && SizeMoved(instruction) == bytes_) NoteAccess(instruction);
    if (!absl::StartsWith(instruction.mnemonic, "st") && !IsTest(instruction)) {
      registers_[WholeRegister(detail.operands[0].reg)] = ResultOf(instruction);
    }
  }

  Accesses accesses;

 private:
  using Kind = RegisterContent::Kind;

  static bool IsWord(int name) { return (name >= ARM64_REG_W0 && name <= ARM64_REG_W30) || name == ARM64_REG_WZR; }

  static int WholeRegister(int name) {
    return name >= ARM64_REG_W0 && name <= ARM64_REG_W28 ? name - ARM64_REG_W0 + ARM64_REG_X0 : name;
  }

  static bool IsTest(const cs_insn& instruction) {
    return StartsWithAny(instruction.mnemonic, {"cb", "tb", "cm", "ccm", "tst"});
  }

  static size_t SizeMoved(const cs_insn& instruction) {
    switch (instruction.id) {
      case ARM64_INS_LDRB:
      case ARM64_INS_STRB:
        return 1;
      case ARM64_INS_LDRH:
      case ARM64_INS_STRH:
        return 2;
      case ARM64_INS_LDR:
      case ARM64_INS_STR:
        return IsWord(instruction.detail->arm64.operands[0].reg) ? 4 : 8;
      default:
        return 0;
    }
  }

  RegisterContent ContentOf(int name) {
    if (name == ARM64_REG_INVALID) return {Kind::kConstant};
    return name == ARM64_REG_SP ? RegisterContent{Kind::kNoObject} : registers_[WholeRegister(name)];
  }

  RegisterContent ContentOf(const cs_arm64_op& operand) {
    RegisterContent content = operand.type == ARM64_OP_IMM
                                  ? RegisterContent{Kind::kConstant, static_cast<uint64_t>(operand.imm)}
                              : operand.type == ARM64_OP_REG ? ContentOf(operand.reg)
                                                             : RegisterContent{};
    if (operand.shift.type == ARM64_SFT_LSL) content.number <<= operand.shift.value % 64;
    return content;
  }

  RegisterContent ResultOf(const cs_insn& instruction) {
    const auto& operands = instruction.detail->arm64.operands;
    const RegisterContent source = ContentOf(operands[1]);
    switch (instruction.id) {
      case ARM64_INS_MOV:
      case ARM64_INS_MOVZ:
        return source;
      case ARM64_INS_MOVK:
        return {Kind::kConstant, ContentOf(operands[0]).number | source.number};
      case ARM64_INS_ADD: {
        const RegisterContent addend = ContentOf(operands[2]);
        return addend.kind == Kind::kConstant ? RegisterContent{source.kind, source.number + addend.number}
                                              : RegisterContent{Kind::kNoObject};
      }
      case ARM64_INS_ADR:
      case ARM64_INS_ADRP:
        return {Kind::kNoObject};
      default:
        return {};
    }
  }

  void NoteAccess(const cs_insn& instruction) {
    const auto& operands = instruction.detail->arm64.operands;
    const RegisterContent base = ContentOf(operands[1].mem.base);
    const RegisterContent index = ContentOf(operands[1].mem.index);
    if (base.kind != Kind::kObject || index.kind != Kind::kConstant || operands[1].mem.disp < 0) return;
    if (absl::StartsWith(instruction.mnemonic, "ld")) {
      accesses.loads.push_back(base.number + index.number + operands[1].mem.disp);
    } else if (const RegisterContent stored = ContentOf(operands[0]); stored.kind == Kind::kConstant) {
      accesses.constants.push_back(stored.number);
    }
  }

  size_t bytes_;
  std::map<int, RegisterContent> registers_;
};

}  // namespace

Accesses Aarch64Accesses(absl::string_view code, size_t bytes) {
  Aarch64Decoder decoder(bytes);
  // One at a time, to get past those that are newer than Capstone.
  constexpr size_t kInstructionSize = 4;
  for (size_t at = 0; at < code.size(); at += kInstructionSize) {
    ForEachInstruction(CS_ARCH_ARM64, CS_MODE_ARM, code.substr(at, kInstructionSize),
                       [&](const cs_insn& instruction) { decoder.Step(instruction); });
  }
  return decoder.accesses;
}

}  // namespace torchbpf
