#include "runtimes/cpython/frames.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/strip.h"
#include "runtimes/cpython/code_tables.h"

namespace torchbpf::python {
namespace {

constexpr size_t kMaxNested = 256;
constexpr size_t kMaxVariables = 256;
constexpr int kMaxStackDepth = 128;
constexpr int kMaxBlocks = 20;
constexpr size_t kMaxCopies = 8192;
constexpr uint8_t kFirstOwnerOnCStack = 3;  // From 3.12, each call of the evaluator starts with a frame of its own.

// Until 3.10.
struct TryBlock {
  int32_t type;
  int32_t handler;
  int32_t level;
};

}  // namespace

bool PyFrame::In(absl::string_view module) const {
  if (absl::EndsWith(file, module)) return true;
  absl::string_view rest = file;
  return absl::ConsumePrefix(&module, "/multiprocessing") && absl::ConsumeSuffix(&rest, module) &&
         absl::EndsWith(rest, "/multiprocess");
}

// 3.14 tags references in the low bits, and keeps small integers in their place.
Address Frames::Untagged(uint64_t word) const {
  if (layout_.minor < 14) return word;
  return (word & 3) == 3 ? 0 : word & ~Address{3};
}

// Without the GIL, each thread specialises a copy of its own. The frame has that copy's index, but a sampled frame does
// not, so it is found by the instruction.
Address Frames::BytecodeAround(Address code, Address instruction) {
  const Address original = code + layout_.code_instructions;
  if (layout_.code_copies == kAbsent) return original;
  const auto has_it = [&, size = 2 * objects_.FirstField(code)](Address start) { return instruction - start < size; };
  if (has_it(original)) return original;
  const Address array = memory_.Follow(code, layout_.code_copies);
  const std::vector<Address> copies = memory_.Words(array + 8, std::min(memory_.Follow(array), kMaxCopies));
  const auto copy = std::ranges::find_if(copies, has_it);
  return copy != copies.end() ? *copy : original;
}

std::optional<PyFrame> Frames::ReadFrame(Address address) {
  PyFrame frame{.address = address, .code = Reference(address + layout_.frame_code)};
  if (objects_.TypeName(frame.code) != "code") return std::nullopt;
  if (layout_.minor >= 11) {
    const Address instruction = memory_.Follow(address, layout_.frame_instruction);
    frame.offset = static_cast<int>(instruction - BytecodeAround(frame.code, instruction));
  } else {
    const int32_t index = memory_.Read<int32_t>(address + layout_.frame_instruction).value_or(-1);
    frame.offset = std::clamp(index, -1, 1 << 28) * (layout_.minor == 10 ? 2 : 1);
  }
  frame.file = objects_.String(memory_.Follow(frame.code, layout_.code_file));
  // cloudpickle sends a script's functions to a worker without their file's name, but with the script's __file__.
  if (frame.file == kPickledFile) {
    const Address script = objects_.DictValue(memory_.Follow(address, layout_.frame_globals), "__file__");
    if (!objects_.String(script).empty()) frame.file = objects_.String(script);
  }
  frame.function = objects_.String(memory_.Follow(frame.code, layout_.code_name));
  // The qualified name follows the plain one in every version that has it.
  absl::string_view scope = layout_.minor >= 11
                                ? absl::string_view(objects_.String(memory_.Follow(frame.code, layout_.code_name + 8)))
                                : absl::string_view();
  if (absl::ConsumeSuffix(&scope, frame.function) && absl::ConsumeSuffix(&scope, ".")) frame.scope = std::string(scope);
  if (classifier_ != nullptr) frame.roles = classifier_->RolesOf(frame.file, frame.scope, frame.function);
  frame.first_line = memory_.Read<int32_t>(frame.code + layout_.code_first_line).value_or(0);
  frame.line = LineAt(layout_.minor, objects_.Bytes(memory_.Follow(frame.code, layout_.code_lines)), frame.first_line,
                      frame.offset);
  return frame;
}

std::optional<std::vector<PyFrame>> Frames::StackOf(Address thread_state, bool skip_freed_code) {
  Address cframe = layout_.thread_cframe != kAbsent ? memory_.Follow(thread_state, layout_.thread_cframe) : 0;
  Address address = layout_.thread_frame != kAbsent ? memory_.Follow(thread_state, layout_.thread_frame)
                                                    : memory_.Follow(cframe, layout_.cframe_frame);
  std::vector<PyFrame> stack;
  size_t anchored = 0;
  const auto anchor_at = [&](Address anchor) {
    for (; anchored < stack.size(); ++anchored) stack[anchored].anchor = anchor;
  };
  for (size_t i = 0; address != 0 && stack.size() < kMaxFrames && i < 2 * kMaxFrames;
       ++i, address = memory_.Follow(address, layout_.frame_previous)) {
    if (layout_.minor >= 12 && memory_.Read<uint8_t>(address + layout_.frame_owner) >= kFirstOwnerOnCStack) {
      anchor_at(address);
      continue;
    }
    std::optional<PyFrame> frame = ReadFrame(address);
    if (!frame && !skip_freed_code) return std::nullopt;
    // From 3.13 the interpreter pushes a frame of its own making under a specialised call of a class.
    if (frame && frame->file != "__init__") stack.push_back(*std::move(frame));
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
  return objects_.TypeName(value) == "cell" ? objects_.FirstField(value) : value;
}

std::vector<Address> Frames::VariableNames(const PyFrame& frame) {
  return objects_.Elements(memory_.Follow(frame.code, layout_.code_local_names), kMaxVariables);
}

std::vector<Address> Frames::SlotNames(Address code) {
  constexpr int kToFreeNames = 8;
  constexpr int kToCellNames = 16;
  std::vector<Address> names = objects_.Elements(memory_.Follow(code, layout_.code_local_names), kMaxVariables);
  if (layout_.minor >= 11 || names.size() == kMaxVariables) return names;
  for (const int offset : {kToCellNames, kToFreeNames}) {
    std::ranges::copy(
        objects_.Elements(memory_.Follow(code, layout_.code_local_names + offset), kMaxVariables - names.size()),
        std::back_inserter(names));
  }
  return names;
}

Address Frames::StartOfValueStack(const PyFrame& frame) {
  if (layout_.minor < 11) return memory_.Follow(frame.address, layout_.frame_value_stack);
  return frame.address + layout_.frame_locals +
         8ULL * memory_.Read<uint32_t>(frame.code + layout_.code_local_count).value_or(0);
}

std::vector<uint64_t> Frames::ValueStack(const PyFrame& frame, size_t count) {
  return memory_.Words(StartOfValueStack(frame), count);
}

uint64_t Frames::FingerprintOfVariables(const PyFrame& frame) {
  uint64_t fingerprint = 0;
  const size_t count = VariableNames(frame).size();
  for (size_t i = 0; i < count; ++i) {
    const Address value = Reference(frame.address + layout_.frame_locals + 8 * i);
    fingerprint = Fingerprint(fingerprint, value, objects_.Signed(value));
  }
  return fingerprint;
}

Address Frames::Local(const PyFrame& frame, absl::string_view name) {
  const std::vector<Address> names = VariableNames(frame);
  for (size_t i = 0; i < names.size(); ++i) {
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

bool Frames::CodeMentions(Address code, Names names, int depth) {
  const auto is_wanted = [&](Address name) { return IsOneOf(objects_.String(name), names); };
  if (std::ranges::any_of(objects_.Elements(memory_.Follow(code, layout_.code_names)), is_wanted)) return true;
  return depth > 0 &&
         std::ranges::any_of(
             objects_.Elements(memory_.Follow(code, layout_.code_constants), kMaxNested), [&](Address inner) {
               return objects_.TypeName(inner) == "code" &&
                      absl::StartsWith(objects_.String(memory_.Follow(inner, layout_.code_name)), "<") &&
                      CodeMentions(inner, names, depth - 1);
             });
}

bool Frames::Mentions(const PyFrame& frame, Names names) { return CodeMentions(frame.code, names, 1); }

bool Frames::IsGenerator(const PyFrame& frame) {
  constexpr uint32_t kGeneratorFlags = 0x20 | 0x80 | 0x200;
  return (memory_.Read<uint32_t>(frame.code + layout_.code_flags).value_or(0) & kGeneratorFlags) != 0;
}

// It is the argument of every form of the call instruction.
int Frames::ArgumentCount(const PyFrame& frame) {
  if (layout_.minor >= 11) {
    return memory_.Read<uint8_t>(frame.code + layout_.code_instructions + frame.offset + 1).value_or(0);
  }
  const std::string code = objects_.Bytes(memory_.Follow(frame.code, layout_.code_bytes));
  return frame.offset >= 0 && frame.offset + 1 < std::ssize(code) ? static_cast<uint8_t>(code[frame.offset + 1]) : 0;
}

Address Frames::TopOfStack(const PyFrame& frame) {
  const Address field = frame.address + layout_.frame_stack_top;
  // From 3.15 an iterator has a slot for its index above it, and so has what is awaited.
  if (layout_.minor >= 15) return Reference(memory_.Follow(field) - 16);
  if (layout_.minor == 9 || layout_.minor == 14) return Reference(memory_.Follow(field) - 8);
  const Address base = layout_.minor == 10 ? memory_.Follow(frame.address, layout_.frame_value_stack)
                                           : frame.address + layout_.frame_locals;
  return Reference(base + 8ULL * memory_.Read<uint32_t>(field).value_or(0) - 8);
}

// The part of the value stack that an exception handler would keep. A running frame's saved depth is out of date, and
// beyond this part lie stale values, among them the very lock that the thread is still waiting for.
std::vector<Address> Frames::GuardedSlots(const PyFrame& frame) {
  int depth = 0;
  if (layout_.minor >= 11) {
    depth = HandlerDepthAt(objects_.Bytes(memory_.Follow(frame.code, layout_.code_handlers)), frame.offset);
  } else if (const int blocks = memory_.Read<int32_t>(frame.address + layout_.frame_block_count).value_or(0);
             blocks > 0 && blocks <= kMaxBlocks) {
    const Address top = frame.address + layout_.frame_blocks + (blocks - 1) * sizeof(TryBlock);
    depth = memory_.Read<TryBlock>(top).value_or(TryBlock{}).level;
  }
  const Address base = depth > 0 ? StartOfValueStack(frame) : 0;
  std::vector<Address> slots(std::clamp(depth, 0, kMaxStackDepth));
  for (size_t i = 0; i < slots.size(); ++i) slots[i] = Reference(base + 8 * i);
  return slots;
}

bool Frames::IsNamedExit(Address callable) {
  const std::string& type = objects_.TypeName(callable);
  if (type != "method_descriptor" && type != "function") return false;
  return IsOneOf(
      objects_.String(memory_.Follow(callable, type == "function" ? layout_.function_name : layout_.descriptor_name)),
      {"__exit__", "__aexit__"});
}

std::vector<Address> Frames::Managers(const PyFrame& frame) {
  std::vector<Address> managers;
  const std::vector<Address> slots = GuardedSlots(frame);
  for (size_t i = 0; i < slots.size(); ++i) {
    // Nothing else leaves a bound method in the guarded part, bar a call whose arguments hold an inlined comprehension.
    if (const Address self = objects_.SelfOf(slots[i])) {
      const Address function = objects_.FirstField(slots[i]);
      const bool built_in = objects_.TypeName(slots[i]) != "method";
      if (!built_in || memory_.CString(memory_.Follow(function), 16) == "__exit__") managers.push_back(self);
    } else if (i + 1 < slots.size() && IsNamedExit(slots[i])) {
      managers.push_back(slots[i + 1]);
    }
  }
  return managers;
}

std::optional<PyFrame> Frames::FrameOfGenerator(Address generator) {
  if (!IsOneOf(objects_.TypeName(generator), {"generator", "coroutine", "async_generator"})) return std::nullopt;
  if (layout_.minor >= 11 &&
      memory_.Read<int8_t>(generator + layout_.generator_state).value_or(INT8_MAX) > layout_.generator_executing) {
    return std::nullopt;
  }
  return ReadFrame(layout_.minor >= 11 ? generator + layout_.generator_frame
                                       : memory_.Follow(generator, layout_.generator_frame));
}

}  // namespace torchbpf::python
