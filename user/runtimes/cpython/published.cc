#include "runtimes/cpython/published.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "runtimes/cpython/frames.h"

namespace torchbpf::python {
namespace {

constexpr size_t kMaxTableWords = 256;
constexpr uint64_t kMaxPublishedOffset = 1 << 24;
constexpr int kMaxStatesChecked = 256;

// All that the table's makers promise to keep in place.
struct TableHeader {
  std::array<char, 8> cookie;
  uint64_t version;
  uint64_t free_threaded;
};
constexpr size_t kHeaderWords = sizeof(TableHeader) / 8;

// Each release puts new words in the middle of the table, and moves some offsets a little. So the two tables are
// aligned by edit distance, where replacing a word costs less the nearer the values are. Gives, for each of `known`,
// its value now.
std::vector<std::optional<uint64_t>> Align(std::span<const uint64_t> known, std::span<const uint64_t> found) {
  constexpr double kGap = 0.5;
  const auto replacing = [&](size_t i, size_t j) {
    const auto before = static_cast<double>(known[i]);
    const auto after = static_cast<double>(found[j]);
    const double step = (known[i] - found[j]) % 8 == 0 ? 0.1 : 0.2;  // Fields mostly move by whole words.
    return before == after ? 0 : step + std::abs(before - after) / (before + after);
  };
  // The cost of the rest from each pair of positions. What follows the table is free.
  std::vector<std::vector<double>> rest(known.size() + 1, std::vector<double>(found.size() + 1));
  for (size_t i = known.size(); i-- > 0;) {
    rest[i].back() = rest[i + 1].back() + kGap;
    for (size_t j = found.size(); j-- > 0;) {
      rest[i][j] = std::min({rest[i + 1][j + 1] + replacing(i, j), rest[i + 1][j] + kGap, rest[i][j + 1] + kGap});
    }
  }
  std::vector<std::optional<uint64_t>> values(known.size());
  for (size_t i = 0, j = 0; i < known.size() && j < found.size();) {
    if (rest[i][j] == rest[i + 1][j + 1] + replacing(i, j)) {
      values[i++] = found[j++];
    } else if (rest[i][j] == rest[i + 1][j] + kGap) {
      ++i;
    } else {
      ++j;
    }
  }
  return values;
}

bool ObjectsFit(Objects& objects, Address modules) {
  Memory& memory = objects.memory();
  const Layout& layout = objects.layout();
  const Address sys = objects.DictValue(modules, "sys");
  const Address spec = objects.Attribute(sys, "__spec__");
  const Address function = objects.ValueOf(objects.ClassAttributes(objects.TypeOf(spec)), "__init__");
  const auto has_sys = [&](Address names) {
    return std::ranges::any_of(objects.Elements(names), [&](Address name) { return objects.String(name) == "sys"; });
  };
  return objects.Signed(objects.Attribute(sys, "maxsize")) == std::numeric_limits<int64_t>::max() &&
         objects.String(objects.Attribute(spec, "name")) == "sys" &&
         has_sys(objects.Attribute(sys, "builtin_module_names")) &&
         has_sys(objects.Attribute(sys, "stdlib_module_names")) &&
         !objects.Elements(objects.Attribute(sys, "meta_path")).empty() &&
         objects.String(memory.Follow(function, layout.function_name)) == "__init__" &&
         objects.String(memory.Follow(memory.Follow(function, layout.function_code), layout.code_name)) == "__init__" &&
         objects.DictValue(memory.Follow(function, layout.function_globals), "sys") == sys;
}

bool FrameFits(Objects& objects, Frames& frames, const PyFrame& frame) {
  Memory& memory = objects.memory();
  const Layout& layout = objects.layout();
  const auto type_at = [&](int field) { return objects.TypeName(memory.Follow(frame.code, field)); };
  const Address names = memory.Follow(frame.code, layout.code_local_names);
  const Address self = frame.In("/threading.py") ? frames.Local(frame, "self") : 0;
  return !frame.file.empty() && !frame.function.empty() && frame.offset >= 0 && frame.line > 0 &&
         objects.IsInstance(memory.Follow(frame.address, layout.frame_globals), "dict") &&
         type_at(layout.code_names) == "tuple" && type_at(layout.code_constants) == "tuple" &&
         type_at(layout.code_handlers) == "bytes" && objects.TypeName(names) == "tuple" &&
         memory.Read<uint32_t>(frame.code + layout.code_local_count) == memory.Follow(names, layout.body) &&
         (frame.function != "_bootstrap" || self == 0 || objects.IsInstance(self, "Thread"));
}

}  // namespace

std::optional<Layout> PublishedLayout(Memory& memory, Address runtime, int minor) {
  const std::optional<TableHeader> header = memory.Read<TableHeader>(runtime);
  if (!header || absl::string_view(header->cookie.data(), header->cookie.size()) != "xdebugpy") return std::nullopt;
  const Layout* known = LayoutFor(std::min(minor, LatestMinor()), header->free_threaded != 0);
  if (known == nullptr) return std::nullopt;
  Layout layout = *known;
  layout.assumed = minor != known->minor;
  std::vector<std::optional<uint64_t>> aligned;
  if (layout.assumed) {
    aligned = Align(LatestTable(layout.free_threaded).subspan(kHeaderWords),
                    memory.Words(runtime + sizeof(TableHeader), kMaxTableWords));
    // These are not published, and any value would pass for one of them.
    layout.thread_status = layout.thread_section = kAbsent;
  }
  // Some move even between patch releases.
  for (const auto& [version, field, word] : PublishedFields()) {
    if (version != layout.minor || layout.*field == kAbsent) continue;
    const std::optional<uint64_t> offset =
        layout.assumed ? aligned[word - kHeaderWords] : memory.Read<uint64_t>(runtime + 8 * word);
    if (offset && *offset < kMaxPublishedOffset) layout.*field = static_cast<int>(*offset);
  }
  return layout;
}

bool Fits(const Layout& layout, const ProcessView& process, Address runtime) {
  Memory& memory = *process.memory;
  Objects objects(memory, layout);
  Frames frames(objects);
  const Address interpreter = memory.Follow(runtime, layout.runtime_interpreters);
  if (!ObjectsFit(objects, memory.Follow(interpreter, layout.interpreter_modules))) return false;
  bool has_frames = false;
  Address state = memory.Follow(interpreter, layout.interpreter_threads);
  for (int i = 0; state != 0 && i < kMaxStatesChecked; ++i, state = memory.Follow(state, layout.thread_next)) {
    if (memory.Follow(state, layout.thread_interpreter) != interpreter) return false;
    const ThreadView* thread = process.ThreadByPthread(memory.Follow(state, layout.thread_ident));
    if (thread == nullptr) continue;
    const std::optional<std::vector<PyFrame>> stack = frames.StackOf(state);
    const auto fits = [&](const PyFrame& frame) { return FrameFits(objects, frames, frame); };
    if (stack && std::ranges::all_of(*stack, fits)) {
      has_frames = has_frames || !stack->empty();
    } else if (thread->blocked()) {
      return false;
    }
  }
  return has_frames;
}

}  // namespace torchbpf::python
