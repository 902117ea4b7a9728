#include "profile/stack_samples.h"

#include <pthread.h>
#include <sys/syscall.h>

#include <algorithm>
#include <cstring>

#include "analysis/profile.h"
#include "base/gpu_libraries.h"
#include "base/interpreter.h"
#include "capture/stacks.h"
#include "runtimes/autograd/engine_stack.h"
#include "runtimes/cpython/interpreter.h"
#include "target/link_register.h"

namespace torchbpf {
namespace {

using python::Interpreter;
using python::kAbsent;

constexpr size_t kMaxNativeStacks = 4096;
constexpr size_t kMaxSites = 20'000;

struct KnownStack {
  uint64_t number = 0;
  NativeStack native;
};

struct Known {
  int space_version = -1;
  uint64_t count = 0;
  std::multimap<std::pair<Address, Address>, KnownStack> natives;  // By instruction and stack pointer.
  int examined_version = -1;
  bool needs_native_stacks = false;
  absl::flat_hash_map<uint64_t, std::shared_ptr<Site>> by_state;
  std::map<std::tuple<std::vector<Frame>, std::string, TimeUse, bool, bool>, std::shared_ptr<Site>> sites;
};

bool IsComputing(absl::string_view library) {
  return IsInterpreter(library) || StartsWithAny(library, {kEngineLibrary, "libtorch_python"});
}

bool SameCallers(const NativeStack& native, Address address, std::span<const char> stack) {
  for (size_t i = 0; i + 1 < native.frames.size(); ++i) {
    const uint64_t offset = native.frames[i].stack_end - sizeof(Address) - address;
    if (offset >= stack.size() || stack.size() - offset < sizeof(Address)) break;
    if (std::memcmp(&stack[offset], &native.frames[i + 1].registers.value[REG_IP], sizeof(Address)) != 0) return false;
  }
  return true;
}

const KnownStack& NativeOf(const ProcessView& process, const profile_sample& sample, std::span<const char> stack,
                           Known& known) {
  const std::pair<Address, Address> key(sample.registers.value[REG_IP], sample.registers.value[REG_SP]);
  for (auto [entry, end] = known.natives.equal_range(key); entry != end; ++entry) {
    const NativeStack& native = entry->second.native;
    if (kHasLinkRegister ? SameLinkedCallers(native, sample.registers, sample.stack_address, stack, *process.space)
                         : SameCallers(native, sample.stack_address, stack)) {
      return entry->second;
    }
  }
  if (known.natives.size() >= kMaxNativeStacks) known.natives.clear();
  MemoryThen memory(*process.memory, sample.stack_address, stack);
  return known.natives
      .emplace(key, KnownStack{++known.count, Unwind(sample.registers, nullptr, *process.space, memory)})
      ->second;
}

// A sample without a stack has one native frame at most, if that says what the time goes to. Finding a function's
// source would cost more than all the rest.
std::vector<Frame> InnermostOf(const ProcessView& process, const profile_sample& sample) {
  const Address address = sample.registers.value[REG_IP];
  const Module* module = process.space->ModuleAt(address);
  if (module == nullptr) return {};
  std::vector<Frame> frames = {{.module = module->binary->path()}};
  const absl::string_view library = Basename(frames[0].module);
  if (sample.collecting != 0) return frames;
  if (IsComputing(library) || IsLibcPath(library)) return {};
  frames[0].function = module->binary->FunctionAt(address - module->bias);
  process.classifier->MarkUserFrames(frames);
  return HasRole{FrameRole::kThreadPool}(frames[0]) ? frames : std::vector<Frame>();
}

// They show the user's own native lines, and the waits that spin for a GPU or in MPI.
bool NeedsNativeStacks(const ProcessView& process) {
  auto& known = process.State<Known>();
  if (std::exchange(known.examined_version, process.space_version) != process.space_version) {
    known.needs_native_stacks = std::ranges::any_of(process.space->mappings(), [&](const Mapping& mapping) {
      const absl::string_view name = Basename(mapping.path);
      return mapping.executable && (IsGpuDriver(name) || absl::StartsWith(name, "libmpi") ||
                                    IsUserBinary(mapping.path, process.classifier->user_code()));
    });
  }
  return known.needs_native_stacks;
}

// Innermost first. A stack that was too deep lacks its middle.
std::vector<python_frame> FramesOf(const profile_sample& sample) {
  constexpr size_t kHalf = MAX_PYTHON_FRAMES / 2;
  const size_t depth = sample.python_depth;
  std::vector<python_frame> frames;
  for (size_t i = 0; i < depth; ++i) {
    if (i == kHalf && depth > MAX_PYTHON_FRAMES) {
      // A frame's address is known from the one before it.
      i = depth - kHalf;
      frames.back().previous = sample.python[PYTHON_FRAME_SLOT(i)].previous;
    } else {
      frames.push_back(sample.python[PYTHON_FRAME_SLOT(i)]);
    }
  }
  return frames;
}

int KindOffset(const python::Layout& layout) {
  return std::max(layout.minor >= 12 ? layout.frame_owner : layout.frame_is_entry, 0);
}

// The usual reader is run on the frames as they were. Nearly all code objects last, so they can be read now.
std::vector<ScriptFrame> ScriptOf(Interpreter& python, const profile_sample& sample, std::span<const char> stack) {
  constexpr Address kState = 8;  // No object lies there.
  const python::Layout& layout = python.layout();
  MemoryThen memory(python.memory(), sample.stack_address, stack);
  if (layout.thread_cframe != kAbsent) memory.Set(kState + layout.thread_cframe, sample.cframe);
  memory.Set(layout.thread_frame != kAbsent ? kState + layout.thread_frame : sample.cframe + layout.cframe_frame,
             sample.innermost_frame);
  Address address = sample.innermost_frame;
  for (const python_frame& frame : FramesOf(sample)) {
    memory.Set(address + KindOffset(layout), frame.kind);
    memory.Set(address + layout.frame_code, frame.code);
    memory.Set(address + layout.frame_instruction, frame.instruction);
    memory.Set(address + layout.frame_previous, frame.previous);
    address = frame.previous;
  }
  for (const bool refreshed : {false, true}) {
    if (refreshed) python.memory().Refresh();
    python::Objects objects(memory, layout);
    if (const auto frames = python::Frames(objects).StackOf(kState, /*skip_freed_code=*/refreshed)) {
      return python::ScriptOf(*frames);
    }
  }
  return {};
}

bool AwaitsGil(Interpreter* python, const profile_sample& sample) {
  // Its two conditions and their mutexes lie together.
  const auto near = [&](Address gil) {
    return sample.registers.value[REG_FIRST_ARGUMENT] - (gil + python->layout().gil_condition) <
           4 * sizeof(pthread_cond_t);
  };
  return python != nullptr && sample.syscall == SYS_futex && std::ranges::any_of(python->gils(), near);
}

}  // namespace

std::optional<python_walk> PythonWalkOf(const python::Interpreters& pythons, const ThreadView& thread) {
  Interpreter* python = pythons.Of(*thread.process);
  const python::PyThread* own = python != nullptr ? python->ThreadOf(thread) : nullptr;
  if (own == nullptr) return std::nullopt;
  const python::Layout& layout = python->layout();
  const bool direct = layout.thread_frame != kAbsent;
  const Address interpreter = python->memory().Follow(own->state, layout.thread_interpreter);
  python_walk walk{.state = own->state,
                   .state_frame = direct ? layout.thread_frame : layout.thread_cframe,
                   .in_holder = direct ? -1 : layout.cframe_frame,
                   .state_cframe = std::max(layout.thread_cframe, 0),
                   .previous = layout.frame_previous,
                   .code = layout.frame_code,
                   .instruction = layout.frame_instruction,
                   .kind = KindOffset(layout),
                   .collecting_field = python->CollectingFlag(*own),
                   .states_field = interpreter + layout.interpreter_threads,
                   .state_next = layout.thread_next,
                   .state_ident = layout.thread_ident};
  walk.head_size = std::max({walk.previous, walk.code, walk.instruction, walk.kind}) + int{sizeof(Address)};
  if (!NeedsNativeStacks(*thread.process)) {
    walk.computing[0].end = ~Address{0};
    return walk;
  }
  size_t ranges = 0;
  for (const Mapping& mapping : thread.process->space->mappings()) {
    if (mapping.executable && ranges < MAX_COMPUTING_RANGES && IsComputing(Basename(mapping.path))) {
      walk.computing[ranges++] = {mapping.start, mapping.end};
    }
  }
  return walk;
}

std::shared_ptr<Site> SiteOfSample(const python::Interpreters& pythons, const ProcessView& process,
                                   const profile_sample& sample, std::span<const char> stack) {
  auto& known = process.State<Known>();
  if (std::exchange(known.space_version, process.space_version) != process.space_version) known.natives.clear();
  if (known.by_state.size() >= kMaxSites) known.by_state.clear();
  Interpreter* python = pythons.Of(process);
  static const KnownStack kNoStack;
  const KnownStack& native = stack.empty() ? kNoStack : NativeOf(process, sample, stack, known);
  std::vector<Frame> frames = stack.empty() ? InnermostOf(process, sample) : std::vector<Frame>();
  const bool sleeps = sample.key != KEY_PREEMPTED && sample.key != KEY_RUNNING && sample.key != KEY_YIELDING;
  const SampleFacts facts{sleeps ? std::optional<int64_t>(sample.syscall) : std::nullopt,
                          sample.registers.value[REG_FIRST_ARGUMENT],
                          sleeps && AwaitsGil(python, sample),
                          !sleeps && sample.collecting != 0,
                          sleeps || sample.syscall < 0 ? std::nullopt : std::optional<int64_t>(sample.syscall),
                          sample.writes_file != 0};
  uint64_t state = Fingerprint(native.number, sample.key, facts.awaits_gil, facts.collecting, facts.runs_in,
                               facts.writes_file, frames.empty() ? "" : frames[0].module);
  for (size_t i = 0; i < std::min<size_t>(sample.python_depth, MAX_PYTHON_FRAMES); ++i) {
    state = Fingerprint(state, sample.python[i].code, static_cast<uint32_t>(sample.python[i].instruction));
  }
  std::shared_ptr<Site>& site = known.by_state[state];
  if (site || known.sites.size() >= kMaxSites) return site;

  std::vector<ScriptFrame> script =
      python != nullptr && sample.python_depth > 0 ? ScriptOf(*python, sample, stack) : std::vector<ScriptFrame>();
  std::ranges::move(MergeFrames(python, process, native.native, script), std::back_inserter(frames));
  // A flame graph shows no instruction, and each would be a stack of its own.
  for (Frame& frame : frames) frame.offset = 0;
  Site found = SiteAt(std::make_shared<const std::vector<Frame>>(frames), facts, process.classifier->rules());
  if (sample.key == KEY_PREEMPTED) found.awaited = kAwaitsCpu;
  const auto [slot, is_new] =
      known.sites.try_emplace({std::move(frames), found.awaited, found.use, found.writes_file, found.handles_file});
  if (is_new) slot->second = std::make_shared<Site>(std::move(found));
  return site = slot->second;
}

}  // namespace torchbpf
