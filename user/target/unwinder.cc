#include "target/unwinder.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "target/link_register.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxFrames = 8192;  // Sixty nested backward() calls take about two thousand.
constexpr size_t kMaxFrameWords = 2048;
constexpr int kMaxGuesses = 32;
constexpr uint64_t kLongestWrapper = 128;

std::optional<CallerFrame> StepByRules(const NativeFrame& frame, const user_registers& registers,
                                       const AddressSpace& space, Memory& memory) {
  std::optional<CallerFrame> caller = frame.binary->Step(frame.address, registers, memory);
  if (caller) caller->registers.value[REG_IP] = WithoutSignature(caller->registers.value[REG_IP], space);
  return caller;
}

// For code without unwind rules, such as a JIT's. Accepted only if it leads back into a known file.
std::optional<CallerFrame> StepByFramePointer(const user_registers& registers, AddressSpace& space, Memory& memory) {
  if (kHasLinkRegister) return StepByLinkRegister(registers, space, memory);
  const Address frame = registers.value[REG_FRAME];
  const auto saved = memory.Read<std::array<uint64_t, 2>>(frame);
  if (frame < registers.value[REG_SP] || !saved || space.ModuleAt((*saved)[1]) == nullptr) return std::nullopt;
  CallerFrame caller;
  caller.registers.value[REG_FRAME] = (*saved)[0];
  caller.registers.value[REG_IP] = (*saved)[1];
  caller.registers.value[REG_SP] = frame + sizeof *saved;
  return caller;
}

// Whether the x86-64 instruction before `returns_to` could have called the function that `callee` is in.
bool CouldHaveCalled(Address returns_to, const NativeFrame& callee, AddressSpace& space, Memory& memory) {
  const auto code = memory.Read<std::array<uint8_t, 8>>(returns_to - 8);
  if (!code) return false;
  if ((*code)[3] != 0xe8) {  // Through a register or memory, in any of its lengths.
    const auto calls = [&](int at) { return code->at(at) == 0xff && (code->at(at + 1) & 0x38) == 0x10; };
    return std::ranges::any_of(std::array{1, 2, 4, 5, 6}, calls);
  }
  const Address target = returns_to + memory.Read<int32_t>(returns_to - 4).value_or(0);
  const Module* module = space.ModuleAt(target);
  if (module == nullptr) return false;
  const std::optional<Symbol> function = module->binary->file().FunctionAt(target - module->bias);
  // One without a name may be a stub of the procedure linkage table, and a short one may end in a jump.
  if (!function || function->size < kLongestWrapper) return true;
  return module->binary == callee.binary &&
         absl::StartsWith(callee.function(), module->binary->FunctionAt(target - module->bias));
}

NativeStack UnwindFrom(CallerFrame next, AddressSpace& space, Memory& memory, int& guesses_left);

// /proc does not show the frame pointer, and this frame's rules need it. Its value is where the function has pushed the
// caller's, next to the return address. Stale pairs lie about too, so one counts only if the rest unwinds from it.
std::optional<NativeStack> UnwindWithoutFramePointer(const NativeFrame& frame, AddressSpace& space, Memory& memory,
                                                     int& guesses_left) {
  const std::vector<uint64_t> words = memory.Words(frame.sp(), kMaxFrameWords);
  for (size_t i = 0; i + 1 < words.size() && guesses_left > 0; ++i) {
    CallerFrame guess{frame.registers};
    const Address pointer = guess.registers.value[REG_FRAME] = frame.sp() + i * sizeof(Address);
    if (pointer % 16 != 0 || space.ModuleAt(WithoutSignature(words[i + 1], space)) == nullptr ||
        !(kHasLinkRegister || CouldHaveCalled(words[i + 1], frame, space, memory))) {
      continue;
    }
    const std::optional<CallerFrame> caller = StepByRules(frame, guess.registers, space, memory);
    if (!caller) continue;
    NativeStack rest = UnwindFrom(*caller, space, memory, --guesses_left);
    if (rest.complete) return rest;
  }
  return std::nullopt;
}

NativeStack UnwindFrom(CallerFrame next, AddressSpace& space, Memory& memory, int& guesses_left) {
  NativeStack stack;
  while (stack.frames.size() < kMaxFrames) {
    NativeFrame& frame = stack.frames.emplace_back();
    frame.registers = next.registers;
    frame.address = frame.registers.value[REG_IP] - (next.interrupted ? 0 : 1);
    std::optional<CallerFrame> caller;
    if (const Module* module = space.ModuleAt(frame.address)) {
      frame.binary = module->binary;
      frame.address -= module->bias;
      caller = StepByRules(frame, frame.registers, space, memory);
    }
    if (!caller) caller = StepByFramePointer(frame.registers, space, memory);
    if (!caller && frame.binary && frame.registers.value[REG_FRAME] == 0) {
      if (std::optional<NativeStack> rest = UnwindWithoutFramePointer(frame, space, memory, guesses_left)) {
        frame.stack_end = rest->frames.front().sp();
        std::ranges::move(rest->frames, std::back_inserter(stack.frames));
        stack.complete = true;
      }
    }
    if (!caller) break;
    frame.stack_end = caller->registers.value[REG_SP];
    stack.complete = caller->registers.value[REG_IP] == 0;
    // Only a signal frame may lead to a lower address: the handler can have a stack of its own.
    const bool advances = caller->interrupted || frame.stack_end > frame.sp() || next.interrupted;
    if (stack.complete || !advances) break;
    next = *caller;
  }
  return stack;
}

}  // namespace

std::vector<uint64_t> NativeFrame::Values(Memory& memory) const {
  std::vector<uint64_t> values =
      memory.Words(sp(), stack_end > sp() ? std::min((stack_end - sp()) / 8, kMaxFrameWords) : 0);
  for (const int number : kCalleeSaved) values.insert(values.begin(), registers.value[number]);
  return values;
}

NativeStack Unwind(const user_registers& registers, const StackCopy* sample, AddressSpace& space, Memory& memory) {
  MemoryThen stack_memory =
      sample == nullptr ? MemoryThen(memory, 0, {}) : MemoryThen(memory, sample->address, sample->bytes);
  int guesses_left = kMaxGuesses;
  return UnwindFrom({registers, /*interrupted=*/true}, space, stack_memory, guesses_left);
}

}  // namespace torchbpf
