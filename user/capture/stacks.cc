#include "capture/stacks.h"

#include <algorithm>

#include "base/interpreter.h"
#include "base/paths.h"
#include "base/secrets.h"
#include "base/text.h"
#include "runtimes/autograd/steps.h"
#include "runtimes/cpython/entry_point.h"
#include "runtimes/cpython/library_paths.h"
#include "runtimes/cpython/work_signs.h"
#include "target/source_files.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxSampled = 192;
constexpr size_t kSpareClassifiers = 64;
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
    frames.push_back({.function = place.function,
                      .file = place.file,
                      .line = place.line,
                      .module = native.binary->path(),
                      .offset = native.address});
  }
}

// `scripts` has one for each Python frame.
void AddSourceLines(python::Interpreter* python, const ProcessView& process, const std::vector<ScriptFrame>& scripts,
                    std::vector<Frame>& frames) {
  size_t shown = 0;
  auto next_script = scripts.begin();
  for (Frame& frame : frames) {
    const ScriptFrame* script = frame.python ? &*next_script++ : nullptr;
    if (!frame.user || frame.line == 0 || ++shown > kSourceLinesShown) continue;
    process.State<SourceFiles>().Quote(process, script, frame);
    // A notebook's cell is in no file.
    if (frame.source.empty() && !frame.source_changed && frame.python && python != nullptr) {
      frame.source = TidyLine(python->CachedLine(frame.file, frame.line));
    }
  }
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

// The innermost Python frame, if it is the user's and the interpreter is running its bytecode. Otherwise null.
const Frame* RunningFrame(const std::vector<Frame>& stack) {
  const auto top = std::ranges::find_if_not(
      stack, [](const Frame& frame) { return !frame.python && IsInterpreter(Basename(frame.module)); });
  return top != stack.end() && top->python && top->user ? &*top : nullptr;
}

// A line of plain Python takes microseconds, so a thread that is found on another line of the same call is going round
// a loop. Only its variables can tell whether it gets anywhere.
bool RunsInOneCall(const std::vector<Frame>& before, const std::vector<Frame>& now) {
  const Frame* was = RunningFrame(before);
  const Frame* is = RunningFrame(now);
  return was != nullptr && is != nullptr && was->function == is->function && was->file == is->file &&
         std::equal(was + 1, before.data() + before.size(), is + 1, now.data() + now.size());
}

// The threads that have been found in PyTorch's modules, optimisers or engine.
struct Trainers {
  std::set<int> tids;
};

// A loop may have no counter of its own, and be on one line at each of two inspections that are many steps apart.
void CountBackwardPasses(const Engine& engine, ThreadView& thread) {
  const ProcessView& process = *thread.process;
  std::set<int>& tids = process.State<Trainers>().tids;
  std::erase_if(tids, [&](int tid) { return !process.threads.contains(tid); });
  if (thread.runs_on != 0 || thread.library_thread) return;
  if (thread.signs.library_lines != 0 || engine.threads.contains(thread.tid())) tids.insert(thread.tid());
  if (tids.empty() ? thread.tid() != process.pid() : !tids.contains(thread.tid())) return;
  if (const std::optional<int64_t> passes = BackwardPassesOf(process)) {
    thread.signs.counters = Fingerprint(thread.signs.counters, *passes);
  }
}

void TakeOver(python::Interpreter* python, const Engine& engine, ThreadView& thread) {
  if (const python::PyThread* own = python != nullptr ? python->ThreadOf(thread) : nullptr) {
    // Where a running thread's frames could not be read, those of the last inspection are the better guess.
    if (own->fresh) thread.script = python::ScriptOf(own->stack);
    if (own->fresh && thread.ran) {
      thread.signs = python::WorkSignsOf(*python, *own);
      CountBackwardPasses(engine, thread);
    }
    if (own->work_item) thread.progress = *own->work_item;
    if (!own->name.empty()) std::tie(thread.name, thread.short_name) = std::tie(own->name, own->short_name);
  }
  if (const auto stack = engine.threads.find(thread.tid()); stack != engine.threads.end()) {
    thread.progress = stack->second.step;
  }
}

void BuildStack(python::Interpreter* python, const Engine& engine, Nanos now, ThreadView& thread) {
  const uint64_t progress = thread.progress;
  const Stack before = thread.stack;
  TakeOver(python, engine, thread);
  if (!thread.ran && thread.stack) return;
  thread.stack =
      std::make_shared<const std::vector<Frame>>(MergeFrames(python, *thread.process, thread.native, thread.script));
  thread.library_thread = IsLibraryThread(thread.tid() == thread.facts.pid, thread.native.complete, *thread.stack);
  if (before && progress == thread.progress && RunsInOneCall(*before, *thread.stack)) return;
  const uint64_t place = PlaceOf(thread);
  if (std::exchange(thread.place, place) != place || thread.in_place_since == 0) {
    thread.in_place_since = now - thread.facts.asleep_ns;
  }
}

}  // namespace

std::vector<Frame> MergeFrames(python::Interpreter* python, const ProcessView& process, const NativeStack& stack,
                               std::vector<ScriptFrame>& scripts) {
  AnchorByEvaluator(stack, scripts);
  std::vector<Frame> frames;
  auto script = scripts.begin();
  for (const NativeFrame& native : stack.frames) {
    for (; script != scripts.end() && script->anchor < native.stack_end; ++script) {
      frames.push_back(script->frame);
    }
    // Between two Python frames, the interpreter's own say nothing. Inside the innermost they say what it does.
    const bool plumbing =
        script != scripts.begin() && (native.function() == kEvaluator || IsInterpreter(native.library()));
    if (!plumbing) AppendNative(native, process.live_tid(), frames);
  }
  for (; script != scripts.end(); ++script) frames.push_back(script->frame);
  process.classifier->MarkUserFrames(frames);
  AddSourceLines(python, process, scripts, frames);
  for (Frame& frame : frames) {
    if (!frame.user) continue;
    frame.file = MaskSecretsInCodePath(frame.file);
    frame.module = MaskSecretsInCodePath(frame.module);
  }
  return frames;
}

void UnwindThreads(JobView& job) {
  std::vector<int> running;
  for (auto& [pid, process] : job.processes) {
    for (auto& [tid, thread] : process.threads) {
      if (process.readable() && thread.state() == ThreadState::kRunning && running.size() < kMaxSampled) {
        running.push_back(tid);
      }
    }
  }
  const auto samples = job.target.CopyStacks(running);
  for (auto& [pid, process] : job.processes) {
    for (auto& [tid, thread] : process.threads) {
      if (!thread.ran || !process.readable()) continue;
      const auto found = samples.find(tid);
      const StackCopy* sample = found != samples.end() ? &found->second : nullptr;
      const user_registers& registers = sample != nullptr ? sample->registers : thread.facts.registers;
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

void UpdateUserCode(const python::Interpreters& pythons, JobView& job) {
  std::set<std::string> paths(job.user_code.paths.begin(), job.user_code.paths.end());
  for (const auto& [pid, process] : job.processes) {
    python::Interpreter* python = pythons.Of(process);
    if (python != nullptr && !EntryPointOf(*python).package.empty()) paths.insert(EntryPointOf(*python).package);
  }
  const UserCode& known = job.classifier.user_code();
  const bool renew = !std::ranges::equal(paths, known.paths) || known.rules != job.user_code.rules ||
                     job.classifier.variants() > job.processes.size() + kSpareClassifiers;
  if (renew) job.classifier = Classifier({.paths = {paths.begin(), paths.end()}, .rules = job.user_code.rules});
  for (auto& [pid, process] : job.processes) {
    python::Interpreter* python = pythons.Of(process);
    Classifier* own = &job.classifier.With(python != nullptr ? FindLibraryPaths(*python) : std::vector<std::string>());
    if (std::exchange(process.classifier, own) == own && !renew) continue;
    if (python != nullptr) python->RenewRoles();
    for (auto& [tid, thread] : process.threads) thread.stack = nullptr;
  }
}

void BuildStacks(const python::Interpreters& pythons, const Engines& engines, JobView& job) {
  for (auto& [pid, process] : job.processes) {
    for (auto* views : {&process.threads, &process.coroutines}) {
      for (auto& [tid, thread] : *views) BuildStack(pythons.Of(process), engines.Of(process), job.now, thread);
    }
  }
}

}  // namespace torchbpf
