#include "runtimes/c10d/reducer.h"

#include <algorithm>

#include "runtimes/cpython/reach.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxFramesSearched = 12;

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

}  // namespace

bool HasUnreducedModel(python::Interpreter& python, const python::PyThread& thread) {
  std::vector<Address> roots;
  size_t frames = 0;
  for (const python::PyFrame& frame : thread.stack) {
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

}  // namespace torchbpf
