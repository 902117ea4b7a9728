#include "capture/stacks.h"

#include <algorithm>

#include "base/text.h"
#include "process/source_files.h"
#include "process/user_code.h"

namespace torchbpf {
namespace {

constexpr Nanos kSamplerPatience = 15 * kMillisecond;
constexpr size_t kMaxSampled = 192;
constexpr size_t kSourceLinesShown = 4;
constexpr absl::string_view kEvaluator = "_PyEval_EvalFrameDefault";

// Where there are no anchors, each call of the evaluator runs one frame. They are paired from the outside in.
void AnchorByEvaluator(const NativeStack& native, std::vector<ScriptFrame>& script) {
  auto frame = native.frames.rbegin();
  Address anchor = ~Address{0};
  for (auto target = script.rbegin(); target != script.rend() && target->anchor == 0; ++target) {
    frame = std::find_if(frame, native.frames.rend(), [](const NativeFrame& f) { return f.function() == kEvaluator; });
    if (frame != native.frames.rend()) anchor = (frame++)->sp();
    target->anchor = anchor;
  }
}

void AppendNative(const NativeFrame& native, int tid, std::vector<Frame>& frames) {
  if (!native.binary) {
    frames.push_back({.offset = native.address});
    return;
  }
  for (const SourcePlace& place : native.binary->PlacesAt(native.address, tid)) {
    const bool own = place.file.empty()
                         ? !StartsWithAny(place.function, {"_start", "std::", "__", "pthread_", "start_thread"})
                         : IsUserSource(place.file);
    frames.push_back({.function = place.function,
                      .file = place.file,
                      .line = place.line,
                      .module = native.binary->path(),
                      .offset = native.address,
                      .user = own && native.binary->is_user()});
  }
}

std::vector<Frame> Merge(ThreadView& thread) {
  std::vector<Frame> frames = MergeFrames(*thread.process, thread.native, thread.script);
  size_t shown = 0;
  for (Frame& frame : frames) {
    if (!frame.user || frame.line == 0 || ++shown > kSourceLinesShown) continue;
    frame.source = thread.process->State<SourceFiles>().Line(thread.tid(), frame.file, frame.line);
  }
  return frames;
}

// The user's lines on the stack; in a thread that has none, those of Python libraries.
uint64_t PlaceOf(const ThreadView& thread) {
  const bool has_user = std::ranges::any_of(*thread.stack, &Frame::user);
  uint64_t place = thread.progress;
  for (const Frame& frame : *thread.stack) {
    if (has_user ? frame.user : frame.python) {
      place = Fingerprint(place, frame.file, frame.line, frame.function, frame.line == 0 ? frame.offset : 0);
    }
  }
  return place;
}

}  // namespace

std::vector<Frame> MergeFrames(ProcessView& process, const NativeStack& stack, std::vector<ScriptFrame>& scripts) {
  AnchorByEvaluator(stack, scripts);
  std::vector<Frame> frames;
  auto script = scripts.begin();
  for (const NativeFrame& native : stack.frames) {
    for (; script != scripts.end() && script->anchor < native.stack_end; ++script) {
      frames.push_back(script->frame);
    }
    // Between two Python frames, the interpreter's own say nothing. Inside the innermost they say what it does.
    const bool plumbing = script != scripts.begin() &&
                          (native.function() == kEvaluator || StartsWithAny(native.library(), {"python", "libpython"}));
    if (!plumbing) AppendNative(native, process.live_tid(), frames);
  }
  for (; script != scripts.end(); ++script) frames.push_back(script->frame);
  return frames;
}

void UnwindThreads(Tracer& tracer, Scene& scene) {
  std::vector<int> running;
  for (auto& [pid, process] : scene.processes) {
    for (auto& [tid, thread] : process.threads) {
      if (process.readable() && thread.state() == ThreadState::kRunning && running.size() < kMaxSampled) {
        running.push_back(tid);
      }
    }
  }
  const auto samples = tracer.Sample(running, kSamplerPatience);
  for (auto& [pid, process] : scene.processes) {
    for (auto& [tid, thread] : process.threads) {
      if (!thread.ran || !process.readable()) continue;
      const auto found = samples.find(tid);
      const stack_sample* sample = found != samples.end() ? found->second.get() : nullptr;
      const user_registers& registers = sample != nullptr ? sample->registers : thread.record.registers;
      NativeStack stack = Unwind(registers, sample, *process.space, *process.memory);
      // A running thread's stack can change under us. One that breaks off is then worth less than the last whole one.
      const bool torn = thread.state() == ThreadState::kRunning && !stack.complete && thread.native.complete;
      if (torn) {
        thread.native.complete = false;  // So that it is kept only once.
      } else {
        thread.native = std::move(stack);
      }
    }
  }
}

void MergeStacks(Scene& scene) {
  for (auto& [pid, process] : scene.processes) {
    for (auto& [tid, thread] : process.threads) {
      if (!thread.ran && thread.stack) continue;
      thread.stack = std::make_shared<const std::vector<Frame>>(Merge(thread));
      thread.helper = tid != pid && thread.native.complete && std::ranges::none_of(*thread.stack, &Frame::user);
      const uint64_t place = PlaceOf(thread);
      if (std::exchange(thread.place, place) != place || thread.in_place_since == 0) {
        thread.in_place_since = scene.now - static_cast<Nanos>(thread.record.asleep_ns);
      }
    }
  }
}

}  // namespace torchbpf
