#include "runtimes/c10d/call_sites.h"

#include <algorithm>

#include "rules/calls.h"
#include "runtimes/cpython/code_tables.h"
#include "target/std_types.h"

namespace torchbpf {
namespace {

// A CapturedTraceback begins with its vtable and a vector of frames, innermost first. Each is a code object and the
// offset of an instruction.
constexpr Address kTracedFrames = 8;
constexpr size_t kWordsOfTracedFrame = 2;
constexpr size_t kMaxTracedFrames = 1024;

struct KnownCalls {
  absl::flat_hash_map<std::pair<Address, uint64_t>, ProgramCall> by_entry;
};

// For one inspection, as the addresses of code objects are reused.
class TracebackReader {
 public:
  explicit TracebackReader(python::Interpreter& python) : python_(python) {}

  ProgramCall CallOf(const Origin& origin) {
    Memory& memory = python_.memory();
    const Address traceback = memory.Follow(origin.traceback);
    if (traceback == 0 || memory.Follow(origin.entry) != origin.id) return {};
    std::vector<uint64_t> words =
        ReadStdVector(memory, traceback + kTracedFrames, kWordsOfTracedFrame * kMaxTracedFrames).value_or(Words());
    // An offset is an int, and padding follows it.
    for (size_t i = 1; i < words.size(); i += kWordsOfTracedFrame) words[i] = static_cast<uint32_t>(words[i]);
    const auto [slot, is_new] = by_frames_.try_emplace(words);
    if (is_new) slot->second = ProgramCallIn(FramesIn(words));
    return slot->second;
  }

 private:
  using Words = std::vector<uint64_t>;

  // As far as the innermost in a file of the user's. None if one cannot be read.
  std::vector<Frame> FramesIn(const Words& words) {
    python::Objects& objects = python_.objects();
    const python::Layout& layout = python_.layout();
    Memory& memory = python_.memory();
    std::vector<Frame> frames;
    for (size_t i = 0; i + 1 < words.size(); i += kWordsOfTracedFrame) {
      const Address code = words[i];
      if (objects.TypeName(code) != "code") return {};
      Frame& frame = frames.emplace_back(Frame{.function = objects.String(memory.Follow(code, layout.code_name)),
                                               .file = objects.String(memory.Follow(code, layout.code_file)),
                                               .python = true});
      if (!python_.process().IsUserSource(frame.file)) continue;
      frame.line = python::LineAt(layout.minor, objects.Bytes(memory.Follow(code, layout.code_lines)),
                                  memory.Read<int32_t>(code + layout.code_first_line).value_or(0),
                                  static_cast<int32_t>(words[i + 1]));
      if (frame.file != "<string>") break;
    }
    python_.process().classifier->MarkUserFrames(frames);
    return frames;
  }

  python::Interpreter& python_;
  absl::flat_hash_map<Words, ProgramCall> by_frames_;
};

}  // namespace

void AddCallSites(python::Interpreter& python, std::list<LocalGroup>& groups) {
  if (std::ranges::all_of(groups, [](const LocalGroup& group) { return group.member.origins.empty(); })) return;
  auto& known = python.process().State<KnownCalls>().by_entry;
  auto before = std::exchange(known, {});
  TracebackReader reader(python);
  for (LocalGroup& group : groups) {
    ForEachOrigin(group.member, [&](const Origin& origin, Operation& operation) {
      const std::pair key(origin.entry, origin.id);
      known.insert(before.extract(key));
      const auto [slot, is_new] = known.try_emplace(key);
      if (is_new) slot->second = reader.CallOf(origin);
      NoteCall(slot->second, operation);
    });
  }
}

}  // namespace torchbpf
