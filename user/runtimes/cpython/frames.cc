#include "runtimes/cpython/frames.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "runtimes/cpython/code_tables.h"

namespace torchbpf::python {
namespace {

constexpr size_t kMaxFrames = 4096;
constexpr size_t kMaxVariables = 256;
constexpr int kMaxStackDepth = 128;
constexpr int kMaxBlocks = 20;
constexpr uint8_t kFirstOwnerOnCStack = 3;  // From 3.12, each call of the evaluator starts with a frame of its own.

// Until 3.10.
struct TryBlock {
  int32_t type;
  int32_t handler;
  int32_t level;
};

}  // namespace

// 3.14 tags references in the low bits, and keeps small integers in their place.
Address Frames::Reference(Address slot) {
  const Address value = memory_.Follow(slot);
  if (layout_.minor < 14) return value;
  return (value & 3) == 3 ? 0 : value & ~Address{3};
}

std::optional<PyFrame> Frames::ReadFrame(Address address) {
  PyFrame frame{.address = address, .code = Reference(address + layout_.frame_code)};
  if (objects_.TypeName(frame.code) != "code") return std::nullopt;
  if (layout_.minor >= 11) {
    const Address start = frame.code + layout_.code_instructions;
    frame.offset = static_cast<int>(memory_.Follow(address, layout_.frame_instruction) - start);
  } else {
    const int32_t index = memory_.Read<int32_t>(address + layout_.frame_instruction).value_or(-1);
    frame.offset = std::clamp(index, -1, 1 << 28) * (layout_.minor == 10 ? 2 : 1);
  }
  frame.file = objects_.String(memory_.Follow(frame.code, layout_.code_file));
  frame.function = objects_.String(memory_.Follow(frame.code, layout_.code_name));
  frame.line = LineAt(layout_.minor, objects_.Bytes(memory_.Follow(frame.code, layout_.code_lines)),
                      memory_.Read<int32_t>(frame.code + layout_.code_first_line).value_or(0), frame.offset);
  return frame;
}

std::optional<std::vector<PyFrame>> Frames::StackOf(Address thread_state) {
  Address cframe = layout_.thread_cframe != kAbsent ? memory_.Follow(thread_state, layout_.thread_cframe) : 0;
  Address address = layout_.thread_frame != kAbsent ? memory_.Follow(thread_state, layout_.thread_frame)
                                                    : memory_.Follow(cframe, layout_.cframe_frame);
  std::vector<PyFrame> stack;
  size_t anchored = 0;
  const auto anchor_at = [&](Address anchor) {
    for (; anchored < stack.size(); ++anchored) stack[anchored].anchor = anchor;
  };
  for (size_t i = 0; address != 0 && i < kMaxFrames; ++i, address = memory_.Follow(address, layout_.frame_previous)) {
    if (layout_.minor >= 12 && memory_.Read<uint8_t>(address + layout_.frame_owner) >= kFirstOwnerOnCStack) {
      anchor_at(address);
      continue;
    }
    std::optional<PyFrame> frame = ReadFrame(address);
    if (!frame) return std::nullopt;
    // From 3.13 the interpreter pushes a frame of its own making under a specialised call of a class.
    if (frame->file != "__init__") stack.push_back(*std::move(frame));
    if (layout_.minor == 10 || (layout_.minor == 11 && memory_.Read<uint8_t>(address + layout_.frame_is_entry) != 0)) {
      anchor_at(cframe);
      cframe = memory_.Follow(cframe, layout_.cframe_previous);
    }
  }
  if (layout_.minor >= 12 && address == 0 && anchored < stack.size()) return std::nullopt;
  return stack;
}

Address Frames::Variable(const PyFrame& frame, size_t index) {
  const Address value = Reference(frame.address + layout_.frame_locals + 8 * index);
  return objects_.TypeName(value) == "cell" ? memory_.Follow(value, kBody) : value;
}

Address Frames::Local(const PyFrame& frame, absl::string_view name) {
  const std::vector<Address> names = objects_.Elements(memory_.Follow(frame.code, layout_.code_local_names));
  for (size_t i = 0; i < std::min(names.size(), kMaxVariables); ++i) {
    if (objects_.String(names[i]) == name) return Variable(frame, i);
  }
  return 0;
}

std::vector<Address> Frames::References(const PyFrame& frame) {
  const size_t count =
      layout_.minor >= 11
          ? memory_.Read<uint32_t>(frame.code + layout_.code_local_count).value_or(0)
          : (memory_.Follow(frame.address, layout_.frame_value_stack) - frame.address - layout_.frame_locals) / 8;
  std::vector<Address> references;
  for (size_t i = 0; i < std::min(count, kMaxVariables); ++i) references.push_back(Variable(frame, i));
  // Names are interned, so their addresses can be compared.
  const std::vector<Address> list = objects_.Elements(memory_.Follow(frame.code, layout_.code_names));
  const absl::flat_hash_set<Address> names(list.begin(), list.end());
  for (const auto& [name, value] : objects_.DictItems(memory_.Follow(frame.address, layout_.frame_globals))) {
    if (names.contains(name)) references.push_back(value);
  }
  std::erase(references, 0);
  return references;
}

bool Frames::Mentions(const PyFrame& frame, Names names) {
  return std::ranges::any_of(objects_.Elements(memory_.Follow(frame.code, layout_.code_names)),
                             [&](Address name) { return IsOneOf(objects_.String(name), names); });
}

// The part of the value stack that an exception handler would keep. A running frame's saved depth is out of date, and
// beyond this part lie stale values, among them the very lock that the thread is still waiting for.
std::vector<Address> Frames::GuardedSlots(const PyFrame& frame) {
  Address base = 0;
  int depth = 0;
  if (layout_.minor >= 11) {
    base = frame.address + layout_.frame_locals +
           8ULL * memory_.Read<uint32_t>(frame.code + layout_.code_local_count).value_or(0);
    depth = HandlerDepthAt(objects_.Bytes(memory_.Follow(frame.code, layout_.code_handlers)), frame.offset);
  } else if (const int blocks = memory_.Read<int32_t>(frame.address + layout_.frame_block_count).value_or(0);
             blocks > 0 && blocks <= kMaxBlocks) {
    base = memory_.Follow(frame.address, layout_.frame_value_stack);
    const Address top = frame.address + layout_.frame_blocks + (blocks - 1) * sizeof(TryBlock);
    depth = memory_.Read<TryBlock>(top).value_or(TryBlock{}).level;
  }
  std::vector<Address> slots(std::clamp(depth, 0, kMaxStackDepth));
  for (size_t i = 0; i < slots.size(); ++i) slots[i] = Reference(base + 8 * i);
  return slots;
}

// From 3.14 a `with` keeps the unbound __exit__, and then the object.
bool Frames::IsNamedExit(Address callable) {
  constexpr int kDescriptorName = 24;
  constexpr int kFunctionName = 32;
  const std::string& type = objects_.TypeName(callable);
  if (type != "method_descriptor" && type != "function") return false;
  return objects_.String(memory_.Follow(callable, type == "function" ? kFunctionName : kDescriptorName)) == "__exit__";
}

std::vector<Address> Frames::Managers(const PyFrame& frame) {
  std::vector<Address> managers;
  const std::vector<Address> slots = GuardedSlots(frame);
  for (size_t i = 0; i < slots.size(); ++i) {
    // Nothing else leaves a bound method in the guarded part, bar a call whose arguments hold an inlined comprehension.
    if (const Address self = objects_.SelfOf(slots[i])) {
      const Address function = memory_.Follow(slots[i], kBody);
      const bool built_in = objects_.TypeName(slots[i]) != "method";
      if (!built_in || memory_.CString(memory_.Follow(function), 16) == "__exit__") managers.push_back(self);
    } else if (i + 1 < slots.size() && IsNamedExit(slots[i])) {
      managers.push_back(slots[i + 1]);
    }
  }
  return managers;
}

std::optional<PyFrame> Frames::FrameOfGenerator(Address generator) {
  if (objects_.TypeName(generator) != "generator") return std::nullopt;
  return ReadFrame(layout_.minor >= 11 ? generator + layout_.generator_frame
                                       : memory_.Follow(generator, layout_.generator_frame));
}

}  // namespace torchbpf::python
