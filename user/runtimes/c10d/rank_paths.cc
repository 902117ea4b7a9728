#include "runtimes/c10d/rank_paths.h"

#include <algorithm>

#include "base/text.h"
#include "runtimes/cpython/bytecode_paths.h"
#include "runtimes/cpython/reach.h"
#include "runtimes/readings.h"
#include "target/source_files.h"

namespace torchbpf {
namespace {

using python::Interpreter;
using python::PyFrame;

constexpr size_t kMaxFramesSearched = 12;
constexpr size_t kMaxFramesDecoded = 64;
constexpr size_t kMaxBranches = 64;

struct Path {
  Nanos wait_began = 0;
  int line = 0;  // Two waits for a GPU may be taken for one until the breakpoint is set.
  std::optional<std::vector<Branch>> branches;
  bool unreduced = false;
};

struct KnownPaths {
  std::map<int, Path> by_tid;
};

std::string TextOfLine(Interpreter& python, const ScriptFrame& script, int line) {
  Frame frame = script.frame;
  frame.line = line;
  python.process().State<SourceFiles>().Quote(python.process(), &script, frame);
  // A notebook's cell is in no file.
  return frame.source.empty() && !frame.source_changed ? TidyLine(python.CachedLine(frame.file, line)) : frame.source;
}

// All or nothing, because the analysis concludes from a branch that a rank lacks.
std::optional<std::vector<Branch>> BranchesOf(Interpreter& python, const python::PyThread& thread) {
  const std::vector<ScriptFrame> scripts = python::ScriptOf(thread.stack);
  std::vector<Branch> branches;
  size_t depth = 0;
  size_t decoded = 0;
  for (const Frame& frame : *thread.view->stack) {
    if (!frame.python) continue;
    const size_t index = depth++;
    if (index >= scripts.size() || thread.stack[index].line != frame.line) return std::nullopt;
    if (!frame.user) continue;
    if (++decoded > kMaxFramesDecoded) return std::nullopt;
    const auto instructions = python::ReadInstructions(python.objects(), thread.stack[index].code);
    const auto turns = instructions ? python::TurnsBefore(*instructions, thread.stack[index].offset) : std::nullopt;
    if (!turns || branches.size() + turns->size() > kMaxBranches) return std::nullopt;
    for (const auto& [line, next_line] : *turns) {
      branches.push_back({frame.file, frame.function, line, next_line, TextOfLine(python, scripts[index], line)});
    }
  }
  return depth > 0 ? std::optional(std::move(branches)) : std::nullopt;
}

// c10d::Reducer has three vectors with an element for each parameter. After the last lie two flags, of which the second
// is set from a backward pass's first gradient until all have been reduced.
bool ExpectsGradients(Memory& memory, Address reducer) {
  constexpr size_t kWords = 40;
  constexpr size_t kToAccumulators = 9;
  constexpr size_t kToHooks = 19;
  constexpr size_t kToFlags = 22;
  const std::vector<uint64_t> words = memory.Words(reducer, kWords);
  const auto size_at = [&](size_t at) {
    return LooksLikePointer(words[at]) && words[at + 1] <= words[at + 2] ? words[at + 1] - words[at] : 0;
  };
  for (size_t at = 0; at + kToFlags < words.size(); ++at) {
    const uint64_t parameters = size_at(at);
    const uint64_t accumulators = size_at(at + kToAccumulators);
    if (parameters == 0 || (accumulators != parameters && accumulators != 2 * parameters) ||
        size_at(at + kToHooks) != accumulators + parameters) {
      continue;
    }
    return (words[at + kToFlags] >> 8 & 0xff) == 1;
  }
  return false;
}

bool HasUnreducedModel(Interpreter& python, const python::PyThread& thread) {
  std::vector<Address> roots;
  size_t frames = 0;
  for (const PyFrame& frame : thread.stack) {
    if (IsStandardLibrary(frame.file) || HasRole{FrameRole::kTensorLibrary}(frame) || ++frames > kMaxFramesSearched) {
      continue;
    }
    std::ranges::copy(python.frames().References(frame), std::back_inserter(roots));
  }
  bool found = false;
  python::VisitFrom(python.objects(), std::move(roots), [&](Address object) {
    if (found || !python.objects().IsInstance(object, "DistributedDataParallel")) return;
    // A pybind11 object starts with a pointer to what it wraps.
    found =
        ExpectsGradients(python.memory(), python.objects().FirstField(python.objects().Attribute(object, "reducer")));
  });
  return found;
}

}  // namespace

void AddPathOfRank(const Readings& readings, const ThreadView& view, Thread& thread) {
  Interpreter* python = readings.python.Of(*view.process);
  if (python == nullptr || python->ThreadOf(view) == nullptr || !thread.wait) return;
  std::map<int, Path>& known = view.process->State<KnownPaths>().by_tid;
  std::erase_if(known, [&](const auto& entry) { return !view.process->threads.contains(entry.first); });
  Path& path = known[view.tid()];
  const auto own = std::ranges::find_if(*view.stack, [](const Frame& frame) { return frame.python && frame.user; });
  const int line = own != view.stack->end() ? own->line : 0;
  if (path.wait_began != thread.wait->first_seen_ns || path.line != line) {
    const python::PyThread& own_thread = *python->ThreadOf(view);
    path = {thread.wait->first_seen_ns, line, BranchesOf(*python, own_thread), HasUnreducedModel(*python, own_thread)};
  }
  thread.branches = path.branches;
  thread.unreduced = path.unreduced;
}

}  // namespace torchbpf
