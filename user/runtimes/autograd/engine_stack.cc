#include "runtimes/autograd/engine_stack.h"

#include <algorithm>
#include <span>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/strip.h"
#include "base/text.h"
#include "runtimes/futex.h"
#include "target/rtti.h"

namespace torchbpf {
namespace {

using Frames = std::span<const NativeFrame>;

constexpr absl::string_view kNodeType = "N5torch8autograd4NodeE";
constexpr size_t kNodeWords = 64;
constexpr size_t kFramesOfNode = 6;

// The name of an Engine method, or empty.
absl::string_view EngineMethod(const NativeFrame& frame) {
  if (!absl::StartsWith(frame.library(), kEngineLibrary)) return "";
  absl::string_view name = frame.function();
  return absl::ConsumePrefix(&name, "torch::autograd::Engine::") ? name : "";
}

Frames::iterator FindMethod(Frames frames, Names names) {
  return std::ranges::find_if(frames, [&](const NativeFrame& frame) { return IsOneOf(EngineMethod(frame), names); });
}

// Whether the engine itself, and not something that it called, waits on a condition: in ReadyQueue::pop, which may
// have no symbol, or in Future::wait.
bool EngineWaits(const ThreadView& thread, Frames inner) {
  const auto own = [](const NativeFrame& frame) {
    const absl::string_view name = frame.function();
    return frame.in_libc() || absl::StartsWith(frame.library(), "libstdc++") ||
           (absl::StartsWith(frame.library(), "libtorch") &&
            (name.empty() ||
             StartsWithAny(name, {"torch::autograd::ReadyQueue::", "c10::ivalue::Future::wait", "std::"})));
  };
  return FutexCallOf(thread) && absl::StartsWith(LibcCallOf(thread), "pthread_cond_") &&
         std::ranges::all_of(inner, own);
}

std::vector<Address> ValuesIn(Frames frames, Memory& memory) {
  std::vector<Address> values;
  for (const NativeFrame& frame : frames) {
    std::ranges::copy_if(frame.Values(memory), std::back_inserter(values), LooksLikePointer);
  }
  return values;
}

void AddGraphTasks(Frames frames, Memory& memory, Rtti& rtti, std::vector<Address>& tasks) {
  for (const Address value : ValuesIn(frames, memory)) {
    const std::string& type = rtti.TypeOf(value);
    const bool is_task = absl::StrContains(type, "_Sp_counted") && absl::StrContains(type, "9GraphTask");
    const bool alive = is_task && memory.Read<int32_t>(value + 8).value_or(0) > 0;
    if (alive && std::ranges::count(tasks, value) == 0) tasks.push_back(value);
  }
}

// A graph task holds a serial number, at an offset that differs by version. Hashing all of it tells two passes apart
// even where the allocator gives both the same addresses. glibc keeps the block's size just before it.
uint64_t FingerprintTask(Address task, Memory& memory) {
  constexpr uint64_t kLeast = 256;
  constexpr uint64_t kMost = 8192;
  constexpr uint64_t kHeader = 16;  // Reference counts, which others may touch.
  const uint64_t block = memory.Follow(task, -8) & ~uint64_t{15};
  const uint64_t size = block > kLeast && block < kMost ? block - 16 : kLeast;
  return Fingerprint(task, memory.Words(task + kHeader, (size - kHeader) / 8));
}

// Stacks also hold stale pointers to finished nodes and pointers to the next ones. The running node is the one that
// thread_main holds and that the frames inside evaluate_function mention most.
Address FindNode(Frames inside, Frames thread_main, Memory& memory, Rtti& rtti) {
  const std::vector<Address> mentioned = ValuesIn(inside, memory);
  Address best = 0;
  ptrdiff_t most = 0;
  for (const Address value : ValuesIn(thread_main, memory)) {
    const ptrdiff_t mentions = std::ranges::count(mentioned, value);
    if (mentions > most && rtti.IsA(value, kNodeType)) std::tie(best, most) = std::pair(value, mentions);
  }
  return best;
}

// A custom Function's node points to a Python object of the type "<Function>Backward". The two fields that lead to
// a type's name are the same in every CPython.
std::string PythonNodeName(Address node, Memory& memory) {
  for (const uint64_t word : memory.Words(node, kNodeWords)) {
    const Address object = word & ~uint64_t{7};
    const Address type = LooksLikePointer(object) ? memory.Follow(object, 8) : 0;
    std::string name = LooksLikePointer(type) ? memory.CString(memory.Follow(type, 24), 256).value_or("") : "";
    if (absl::EndsWith(name, "Backward")) return name;
  }
  return "PyNode";
}

std::string NodeName(Address node, Memory& memory, Rtti& rtti) {
  const std::string type = DemangleType(rtti.TypeOf(node));
  const absl::string_view name = absl::StripPrefix(absl::StripPrefix(type, "torch::autograd::"), "generated::");
  return name == "PyNode" ? PythonNodeName(node, memory) : std::string(name);
}

std::optional<EngineStack> ReadEngineStack(const ThreadView& thread) {
  const Frames frames = thread.native.frames;
  const auto innermost = FindMethod(frames, {"evaluate_function", "thread_main", "execute", "reentrant_thread_init"});
  if (innermost == frames.end()) return std::nullopt;
  const absl::string_view method = EngineMethod(*innermost);
  const Frames inner(frames.begin(), innermost);
  const Frames outer(innermost + 1, frames.end());
  Memory& memory = *thread.process->memory;
  Rtti rtti(memory);

  EngineStack stack;
  stack.is_worker = FindMethod(frames, {"thread_init", "reentrant_thread_init"}) != frames.end();
  if (method != "evaluate_function" && EngineWaits(thread, inner)) {
    const auto execute = FindMethod(frames, {"execute"});
    if (execute == frames.end() && stack.is_worker) {
      stack.role = EngineRole::kIdleWorker;
      return stack;
    }
    stack.role = EngineRole::kWaitingCaller;
    AddGraphTasks({execute == frames.end() ? innermost : execute, 1}, memory, rtti, stack.awaited_tasks);
  } else if (method == "evaluate_function") {
    stack.role = EngineRole::kInNode;
  } else if (method == "thread_main") {
    stack.role = EngineRole::kInCallback;  // Nothing else that thread_main calls can take long.
  }

  for (auto frame = innermost; frame != frames.end(); ++frame) {
    if (EngineMethod(*frame) != "thread_main" || (frame == innermost && stack.role == EngineRole::kWaitingCaller)) {
      continue;
    }
    const size_t known = stack.running_tasks.size();
    AddGraphTasks({frame, 1}, memory, rtti, stack.running_tasks);
    for (size_t i = 0; known == 0 && i < stack.running_tasks.size(); ++i) {
      stack.step = Fingerprint(stack.step, FingerprintTask(stack.running_tasks[i], memory));
    }
  }
  if (const auto main = FindMethod(outer, {"thread_main"}); stack.role == EngineRole::kInNode && main != outer.end()) {
    const Frames inside(innermost - static_cast<ptrdiff_t>(std::min(inner.size(), kFramesOfNode)), innermost + 1);
    const Address node = FindNode(inside, {main, 1}, memory, rtti);
    if (node != 0) stack.node = NodeName(node, memory, rtti);
    stack.step = Fingerprint(stack.step, node);
  }
  return stack;
}

}  // namespace

Engines ReadEngines(const JobView& job) {
  Engines engines;
  for (const auto& [pid, process] : job.processes) {
    for (const auto& [tid, thread] : process.threads) {
      std::optional<EngineStack> stack = process.readable() ? ReadEngineStack(thread) : std::nullopt;
      if (stack) engines[process].threads[tid] = *std::move(stack);
    }
  }
  return engines;
}

}  // namespace torchbpf
