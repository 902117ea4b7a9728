// Unwinding on Arm, where a call leaves its return address in a register, and a function saves that wherever it likes.
#pragma once

#include <span>

#include "target/unwinder.h"

namespace torchbpf {

inline constexpr bool kHasLinkRegister = int{REG_RETURN_ADDRESS} != REG_IP;

// Pointer authentication keeps a signature in the bits that no address uses.
Address WithoutSignature(uint64_t return_address, const AddressSpace& space);

// For code without unwind rules. On Arm that includes the vDSO, the return from a signal handler, and PLT stubs.
std::optional<CallerFrame> StepByLinkRegister(const user_registers& registers, AddressSpace& space, Memory& memory);

// Whether a thread with these registers, and this copy of its stack from `address` on, has the callers of `native`.
bool SameLinkedCallers(const NativeStack& native, const user_registers& registers, Address address,
                       std::span<const char> stack, const AddressSpace& space);

}  // namespace torchbpf
