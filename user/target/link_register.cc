#include "target/link_register.h"

#include <dwarf.h>

#include <algorithm>
#include <bit>
#include <cstring>

namespace torchbpf {
namespace {

constexpr uint64_t kSignalReturnCode = 0xd4000001'd2801168;  // mov x8, #139; svc #0
constexpr Address kRegistersInSignalFrame = 312;
constexpr uint64_t kMaxFrameSize = 1 << 20;

// What a frame pointer points to.
struct FrameRecord {
  Address callers_record;
  uint64_t return_address;
};

std::optional<FrameRules> RulesOfCaller(Address return_address, AddressSpace& space) {
  const Module* module = space.ModuleAt(return_address - 1);
  return module != nullptr ? module->binary->file().FrameRulesAt(return_address - 1 - module->bias) : std::nullopt;
}

// A record can lie anywhere in its frame, so it does not say where the caller's begins. The caller's own rules do, by
// where they put the caller's record.
void CorrectStackPointer(user_registers& caller, AddressSpace& space) {
  const std::optional<FrameRules> rules = RulesOfCaller(caller.value[REG_IP], space);
  if (!rules || rules->frame_address.size() != 1) return;
  const DwarfOperation& top = rules->frame_address[0];
  const auto record = std::ranges::find(rules->saved, REG_FRAME, &std::pair<int, DwarfExpression>::first);
  if (top.atom != DW_OP_bregx || top.number != REG_SP || record == rules->saved.end() || record->second.size() != 2 ||
      record->second[1].atom != DW_OP_plus_uconst) {
    return;
  }
  const Address sp = caller.value[REG_FRAME] - record->second[1].number - top.number2;
  if (sp - caller.value[REG_SP] < kMaxFrameSize) caller.value[REG_SP] = sp;
}

}  // namespace

// How many bits an address has depends on how the kernel was built. The main thread's stack lies at the top of them.
Address WithoutSignature(uint64_t return_address, const AddressSpace& space) {
  if (!kHasLinkRegister || space.mappings().empty()) return return_address;
  const Address highest = (space.mappings().back().end - 1) | 1;
  return return_address & (~Address{0} >> std::countl_zero(highest));
}

std::optional<CallerFrame> StepByLinkRegister(const user_registers& registers, AddressSpace& space, Memory& memory) {
  const Address sp = registers.value[REG_SP];
  if (memory.Read<uint64_t>(registers.value[REG_IP]) == kSignalReturnCode) {
    const auto interrupted = memory.Read<user_registers>(sp + kRegistersInSignalFrame);
    return interrupted ? std::optional(CallerFrame{*interrupted, /*interrupted=*/true}) : std::nullopt;
  }
  const Address link = WithoutSignature(registers.value[REG_RETURN_ADDRESS], space);
  // Where neither register is known, the nearest record is most likely at the bottom of the stack.
  const Address frame = link == 0 && registers.value[REG_FRAME] == 0 ? sp : registers.value[REG_FRAME];
  const FrameRecord record = memory.Read<FrameRecord>(frame).value_or(FrameRecord{});
  const Address saved_link = WithoutSignature(record.return_address, space);

  CallerFrame caller;
  // Once a function has made a call, the register points into that function itself, which has no rules.
  if (link != saved_link && RulesOfCaller(link, space)) {
    for (const int number : kCalleeSaved) caller.registers.value[number] = registers.value[number];
    caller.registers.value[REG_IP] = link;
    caller.registers.value[REG_SP] = sp;
  } else if (frame >= sp && space.ModuleAt(saved_link) != nullptr) {
    caller.registers.value[REG_FRAME] = record.callers_record;
    caller.registers.value[REG_IP] = saved_link;
    caller.registers.value[REG_SP] = frame + sizeof record;
  } else {
    return std::nullopt;
  }
  CorrectStackPointer(caller.registers, space);
  return caller;
}

bool SameLinkedCallers(const NativeStack& native, const user_registers& registers, Address address,
                       std::span<const char> stack, const AddressSpace& space) {
  for (size_t i = 0; i + 1 < native.frames.size(); ++i) {
    const NativeFrame& frame = native.frames[i];
    const Address record = frame.registers.value[REG_FRAME];
    const bool has_record = record >= frame.sp() && record < frame.stack_end;
    if (!has_record && i > 0) return false;
    uint64_t link = registers.value[REG_RETURN_ADDRESS];
    if (has_record) {
      const uint64_t offset = record + offsetof(FrameRecord, return_address) - address;
      if (offset >= stack.size() || stack.size() - offset < sizeof link) break;
      std::memcpy(&link, &stack[offset], sizeof link);
    }
    if (WithoutSignature(link, space) != native.frames[i + 1].registers.value[REG_IP]) return false;
  }
  return true;
}

}  // namespace torchbpf
