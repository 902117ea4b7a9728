#include "runtimes/c10d/rank_paths.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "base/text.h"
#include "runtimes/cpython/reach.h"
#include "runtimes/readings.h"
#include "target/source_files.h"

namespace torchbpf {
namespace {

using python::Interpreter;
using python::PyFrame;

constexpr size_t kMaxFramesSearched = 12;

struct Path {
  Nanos wait_began = 0;
  int line = 0;  // Two waits for a GPU may be taken for one until the breakpoint is set.
  std::string rank_test;
  bool unreduced = false;
};

struct KnownPaths {
  std::map<int, Path> by_tid;
};

std::string RankTestOf(const ThreadView& view) {
  size_t frames = 0;
  for (const Frame& frame : *view.stack) {
    if (frame.python && !frame.user && Basename(frame.file) == "rank_zero.py") return "@rank_zero_only";
    if (!frame.python || !frame.user || ++frames > kMaxFramesSearched) continue;
    const ProcessView& process = *view.process;
    for (const std::string& test : process.State<SourceFiles>().TestsBefore(process, frame)) {
      if (ContainsAny(absl::AsciiStrToLower(test), {"rank", "is_main", "is_master", "main_process", "process_zero",
                                                    "global_zero", "process_index"})) {
        return test;
      }
    }
  }
  return "";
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
    if (IsStandardLibrary(frame.file) || absl::StrContains(frame.file, "/torch/") || ++frames > kMaxFramesSearched) {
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
    path = {thread.wait->first_seen_ns, line, RankTestOf(view), HasUnreducedModel(*python, *python->ThreadOf(view))};
  }
  thread.rank_test = path.rank_test;
  thread.unreduced = path.unreduced;
}

}  // namespace torchbpf
