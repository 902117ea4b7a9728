#include "runtimes/cpython/finite_loops.h"

#include <algorithm>

#include "base/paths.h"
#include "runtimes/cpython/bytecode.h"
#include "runtimes/cpython/loops.h"

namespace torchbpf::python {
namespace {

constexpr size_t kMaxFramesWithLoops = 64;
constexpr size_t kMaxLoopsKept = 64;
constexpr size_t kMaxKnownOffsets = 4096;
constexpr int kMaxNestedGenerators = 3;
// range(10**9) is a way to write a loop that does not end.
constexpr double kLongestFiniteLoop = 24.0 * 3600 * kSecond;

struct KnownLoops {
  absl::flat_hash_map<std::tuple<Address, int, int>, std::vector<int>> lines;
};

// The lines of the `for` loops that the frame is in, outermost first.
std::vector<int> LinesOfLoops(Interpreter& python, const PyFrame& frame) {
  auto& known = python.process().State<KnownLoops>().lines;
  if (known.size() > kMaxKnownOffsets) known.clear();
  const auto [slot, is_new] = known.try_emplace({frame.code, frame.line, frame.offset});
  const std::optional<Instructions> code = is_new ? ReadInstructions(python.objects(), frame.code) : std::nullopt;
  const int at = code ? InstructionAt(*code, frame.offset) : kNowhere;
  for (int index = 0; index <= at; ++index) {
    const Instruction& head = (*code)[index];
    if (head.flow == Flow::kIterate && head.target > at) slot->second.push_back(head.line);
  }
  return slot->second;
}

// A generator, such as a progress bar's, ends with its own outermost loop.
std::optional<int64_t> CountdownOf(Interpreter& python, LoopPosition position) {
  for (int depth = 0; depth < kMaxNestedGenerators && position.generator != 0; ++depth) {
    const std::optional<PyFrame> frame = python.frames().FrameOfGenerator(position.generator);
    if (!frame || LinesOfLoops(python, *frame).empty()) return std::nullopt;
    position = PositionsOfLoops(python.frames(), python.objects(), *frame, 1)[0];
  }
  return position.countdown;
}

}  // namespace

void FiniteLoops::Note(uint64_t key, int64_t countdown, const PyFrame& frame, int line, Nanos now) {
  Loop& loop = loops_.try_emplace(key, Loop{countdown, now}).first->second;
  // A thread that was outside the loop at the last inspection may be in another run of it now.
  const bool stayed = std::exchange(loop.seen_at, now) == updated_at_;
  if (countdown == loop.countdown) return;
  const auto items = static_cast<double>(std::exchange(loop.countdown, countdown) - countdown);
  const auto elapsed = static_cast<double>(now - std::exchange(loop.counted_at, now));
  loop.repeats = loop.repeats || items < 0;
  if (loop.repeats) {
    loop.advance.reset();
  } else if (stayed && static_cast<double>(countdown) * elapsed / items < kLongestFiniteLoop) {
    loop.advance = {now, absl::StrCat(Basename(frame.file), ":", line)};
  }
}

// A caller cannot assign to its variables before the call returns, so those tell one call from the next.
void FiniteLoops::Update(Interpreter& python, const PyThread& thread, Nanos now) {
  uint64_t around = 0;
  size_t frames = 0;
  for (auto frame = std::make_reverse_iterator(std::ranges::find_if(thread.stack, StartsProcess));
       frame != thread.stack.rend() && ++frames <= kMaxFramesWithLoops; ++frame) {
    const std::vector<int> lines = LinesOfLoops(python, *frame);
    const std::vector<LoopPosition> positions =
        PositionsOfLoops(python.frames(), python.objects(), *frame, lines.size());
    for (size_t i = 0; i < lines.size(); ++i) {
      const std::optional<int64_t> countdown = CountdownOf(python, positions[i]);
      if (countdown) Note(Fingerprint(around, frame->code, lines[i]), *countdown, *frame, lines[i], now);
      around = Fingerprint(around, countdown);
    }
    around = Fingerprint(around, frame->code, frame->line, python.frames().FingerprintOfVariables(*frame));
  }
  updated_at_ = now;
  while (loops_.size() > kMaxLoopsKept) {
    loops_.erase(std::ranges::min_element(loops_, {}, [](const auto& loop) { return loop.second.seen_at; }));
  }
}

std::optional<FiniteLoops::Advance> FiniteLoops::Latest() const {
  std::optional<Advance> latest;
  for (const auto& [key, loop] : loops_) {
    if (loop.advance && (!latest || loop.advance->at > latest->at)) latest = loop.advance;
  }
  return latest;
}

}  // namespace torchbpf::python
