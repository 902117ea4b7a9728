#include "runtimes/shared_memory/shared_memory.h"

#include <algorithm>

#include "base/text.h"
#include "runtimes/cpython/reach.h"
#include "runtimes/ipc/ipc.h"
#include "runtimes/lasting.h"
#include "runtimes/readings.h"
#include "runtimes/shared_memory/sharers.h"
#include "runtimes/shared_memory/vllm_ring.h"

namespace torchbpf {
namespace {

using python::Interpreter;
using python::PyFrame;
using python::PyThread;

constexpr size_t kMaxFanOut = 32;
constexpr size_t kMaxObjects = 256;

// 0 for an object that is no buffer.
Address DataOf(python::Objects& objects, Address object) {
  const std::string& type = objects.TypeName(object);
  if (type == "memoryview") return objects.memory().Follow(object, objects.layout().body + kViewData);
  const bool buffer = IsOneOf(type, {"mmap.mmap", "numpy.ndarray"}) || objects.IsInstance(object, "_ctypes._CData");
  return buffer ? objects.FirstField(object) : 0;
}

// Among the frame's variables, their attributes, and theirs.
std::optional<Mapping> MemoryUsedBy(const JobView& job, Interpreter& python, const PyFrame& frame) {
  std::vector<Address> level = python.frames().References(frame);
  for (int depth = 0; depth < 3; ++depth) {
    level.resize(std::min(level.size(), kMaxObjects));
    for (const Address object : std::exchange(level, {})) {
      const Address data = DataOf(python.objects(), object);
      if (std::optional<Mapping> mapping = data != 0 ? SharedMappingAt(job, python.process(), data) : std::nullopt) {
        return mapping;
      }
      std::ranges::copy(python::Referents(python.objects(), object, kMaxFanOut), std::back_inserter(level));
    }
  }
  return std::nullopt;
}

// A loop that only tests and yields or sleeps names little else, and calls into no library.
bool Spins(const JobView& job, Interpreter& python, const PyThread& thread) {
  const ThreadView& view = *thread.view;
  if (view.state() == ThreadState::kRunning && python.frames().Mentions(thread.stack[0], {"sched_yield"})) return true;
  if (!StaysInPlace(job, view) || !python.process().IsUserSource(thread.stack[0].file)) {
    return false;
  }
  if (IsInSleep(view)) {
    return SleepWait(job, view).polls && python.frames().Mentions(thread.stack[0], {"buf", "value", "unpack_from"});
  }
  const auto computes = [](const NativeFrame& frame) {
    return !frame.in_libc() && !StartsWithAny(frame.library(), {"python", "libpython", "mmap", "_ctypes", "_struct"});
  };
  return view.state() == ThreadState::kRunning && std::ranges::none_of(view.native.frames, computes);
}

std::optional<SeenWait> WaitOf(const Readings& readings, const ThreadView& view) {
  const JobView& job = readings.job;
  Interpreter* python =
      view.runs_on == 0 && view.state() < ThreadState::kStopped ? readings.python.Of(*view.process) : nullptr;
  const PyThread* thread = python != nullptr ? python->ThreadOf(view) : nullptr;
  if (thread == nullptr || thread->stack.empty()) return std::nullopt;
  if (std::optional<SeenWait> wait = RingWait(readings, *python, *thread)) return wait;
  const std::optional<Mapping> mapping =
      Spins(job, *python, *thread) ? MemoryUsedBy(job, *python, thread->stack[0]) : std::nullopt;
  if (!mapping) return std::nullopt;
  const bool named = !absl::StartsWith(mapping->path, "/dev/zero") && !mapping->path.empty();
  SeenWait wait{.resource = {.key = absl::StrCat("spin:", view.tid()),
                             .kind = WaitKind::kSharedMemory,
                             .what = absl::StrCat("a change in shared memory", named ? " " + mapping->path : ""),
                             .needs_all = false,
                             .evidence = Evidence::kWeak,
                             .basis = "who else maps that memory"},
                .idle = true,
                .moves = true};
  for (const ProcessView* sharer : SharersOf(job, *view.process, *mapping)) {
    wait.resource.parties.push_back({Party::Kind::kProcess, sharer->pid()});
  }
  if (wait.resource.parties.empty()) return std::nullopt;
  MakePoll(view, view.signs.objects, wait);
  return wait;
}

}  // namespace

Runtime SharedMemoryRuntime() { return {.waits = {{Layer::kFramework, WaitOf}}}; }

}  // namespace torchbpf
