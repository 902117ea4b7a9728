// Steps from a frame to its caller by the rules of a file's .eh_frame. We apply them ourselves, so that they are cached
// once for all processes and the callee-saved registers of every frame stay known.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "target/memory.h"
#include "torchbpf/records.h"

namespace torchbpf {

inline constexpr std::array kCalleeSaved = {CALLEE_SAVED_REGISTERS};

struct DwarfOperation {
  uint8_t atom = 0;
  uint64_t number = 0;
  uint64_t number2 = 0;
};
using DwarfExpression = std::vector<DwarfOperation>;

struct FrameRules {
  DwarfExpression frame_address;
  std::vector<std::pair<int, DwarfExpression>> saved;  // By register.
  bool signal_frame = false;
};

struct CallerFrame {
  user_registers registers{};  // 0 where a value is lost; a lost REG_IP marks the outermost frame.
  bool interrupted = false;    // By a signal, so REG_IP is no return address.
};

// Nothing if the rules cannot be applied. On Arm, the return address may still be signed.
std::optional<CallerFrame> StepToCaller(const FrameRules& rules, const user_registers& registers, Memory& memory);

}  // namespace torchbpf
