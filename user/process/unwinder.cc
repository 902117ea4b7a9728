#include "process/unwinder.h"

#include <algorithm>

namespace torchbpf {
namespace {

constexpr size_t kMaxFrames = 8192;  // Sixty nested backward() calls take about two thousand.
constexpr size_t kMaxFrameWords = 2048;

// For code without unwind rules, such as a JIT's. Accepted only if it leads back into a known file.
std::optional<CallFrames::Caller> StepByFramePointer(const user_registers& registers, AddressSpace& space,
                                                     Memory& memory) {
  const Address frame = registers.value[REG_FRAME];
  const auto saved = memory.Read<std::array<uint64_t, 2>>(frame);
  if (frame < registers.value[REG_SP] || !saved || space.ModuleAt((*saved)[1]) == nullptr) return std::nullopt;
  CallFrames::Caller caller;
  caller.registers.value[REG_FRAME] = (*saved)[0];
  caller.registers.value[REG_IP] = (*saved)[1];
  caller.registers.value[REG_SP] = frame + sizeof *saved;
  return caller;
}

}  // namespace

std::vector<uint64_t> NativeFrame::Values(Memory& memory) const {
  std::vector<uint64_t> values =
      memory.Words(sp(), stack_end > sp() ? std::min((stack_end - sp()) / 8, kMaxFrameWords) : 0);
  for (const int number : kCalleeSaved) values.insert(values.begin(), registers.value[number]);
  return values;
}

NativeStack Unwind(const user_registers& registers, const stack_sample* sample, AddressSpace& space, Memory& memory) {
  MemoryThen stack_memory = sample == nullptr ? MemoryThen(memory, 0, {})
                                              : MemoryThen(memory, sample->address,
                                                           {reinterpret_cast<const char*>(sample->data), sample->size});
  NativeStack stack;
  CallFrames::Caller next{registers, /*interrupted=*/true};
  while (stack.frames.size() < kMaxFrames) {
    NativeFrame& frame = stack.frames.emplace_back();
    frame.registers = next.registers;
    frame.address = frame.registers.value[REG_IP] - (next.interrupted ? 0 : 1);
    std::optional<CallFrames::Caller> caller;
    if (const Module* module = space.ModuleAt(frame.address)) {
      frame.binary = module->binary;
      frame.address -= module->bias;
      caller = frame.binary->file().call_frames().Step(frame.address, frame.registers, stack_memory);
    }
    if (!caller) caller = StepByFramePointer(frame.registers, space, stack_memory);
    if (!caller) break;
    frame.stack_end = caller->registers.value[REG_SP];
    stack.complete = caller->registers.value[REG_IP] == 0;
    // Only a signal frame may lead to a lower address: the handler can have a stack of its own.
    const bool advances = caller->interrupted || frame.stack_end > frame.sp() || stack.frames.size() == 1;
    if (stack.complete || !advances) break;
    next = *caller;
  }
  return stack;
}

}  // namespace torchbpf
