// Native stacks without frame pointers.
#pragma once

#include <memory>
#include <vector>

#include "target/address_space.h"
#include "torchbpf/records.h"

namespace torchbpf {

struct NativeFrame {
  user_registers registers{};      // In outer frames only the callee-saved ones, REG_SP and REG_IP are known.
  Address stack_end = 0;           // The frame's own part of the stack runs from sp() to here.
  std::shared_ptr<Binary> binary;  // Null in generated code.
  uint64_t address = 0;            // In the binary; inside the call instruction, not after it.

  Address sp() const { return registers.value[REG_SP]; }
  absl::string_view function() const { return binary ? absl::string_view(binary->FunctionAt(address)) : ""; }
  absl::string_view library() const { return binary ? binary->name() : ""; }
  bool in_libc() const { return binary && binary->is_libc(); }

  // What the frame holds: its callee-saved registers, then its stack slots, of which some are stale.
  std::vector<uint64_t> Values(Memory& memory) const;
};

struct NativeStack {
  std::vector<NativeFrame> frames;  // Innermost first.
  bool complete = false;            // It reaches the thread's entry.
};

// Takes what `sample` holds from there, if one is given, and the rest of the stack from `memory`.
NativeStack Unwind(const user_registers& registers, const StackCopy* sample, AddressSpace& space, Memory& memory);

}  // namespace torchbpf
