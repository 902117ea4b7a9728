#include "runtimes/cpython/awaited.h"

#include <algorithm>

#include "runtimes/futex.h"

namespace torchbpf::python {
namespace {

using Kind = Awaited::Kind;

constexpr size_t kNativeFramesSearched = 12;
constexpr size_t kBufferedWords = 24;
constexpr size_t kLockWords = 8;

// A parked thread waits on a semaphore on its own stack. These lie just before it.
constexpr int kParkArgument = -16;
constexpr int kParkedAt = -8;

struct AwaitedByThread {
  std::map<int, Awaited> threads;
};

Awaited Identify(Objects& objects, Address object, Address primitive) {
  const std::string& type = objects.TypeName(object);
  if (type == "_thread.lock") return {Kind::kLock, object, primitive};
  if (type == "_thread.RLock") return {Kind::kRLock, object, primitive, object + objects.layout().body + 8};
  if (type == "_multiprocessing.SemLock") return {Kind::kSemLock, object, primitive};
  if (absl::EndsWith(type, "SimpleQueue")) return {Kind::kSimpleQueue, object, primitive};
  return {Kind::kUnknown, 0, primitive};
}

// The object is an argument of the calls that led to the wait, so it is in their registers or on their stack.
std::vector<Address> Candidates(Interpreter& python, const PyThread& thread) {
  std::vector<Address> values;
  const std::vector<NativeFrame>& frames = thread.view->native.frames;
  for (size_t i = 0; i < std::min(frames.size(), kNativeFramesSearched); ++i) {
    std::ranges::copy_if(frames[i].Values(python.memory()), std::back_inserter(values), LooksLikePointer);
    if (frames[i].function() == "_PyEval_EvalFrameDefault") break;
  }
  return values;
}

// A buffered file keeps a pointer to its lock, and then its owner's ident.
std::optional<Awaited> BufferedFileWith(Objects& objects, const std::vector<Address>& candidates, Address primitive) {
  for (const Address object : candidates) {
    if (!absl::StartsWith(objects.TypeName(object), "_io.Buffered")) continue;
    const std::vector<uint64_t> words = objects.memory().Words(object, kBufferedWords);
    if (const auto lock = std::ranges::find(words, primitive); lock != words.end()) {
      return Awaited{Kind::kBufferedFile, object, primitive, object + 8 * (lock - words.begin() + 1)};
    }
  }
  return std::nullopt;
}

// An extension's own re-entrant lock does the same.
std::optional<Awaited> OwnedLockWith(Interpreter& python, const std::vector<Address>& candidates, Address primitive) {
  for (const Address object : candidates) {
    if (python.objects().TypeName(object).empty()) continue;
    const std::vector<uint64_t> words = python.memory().Words(object, kLockWords);
    const auto lock = std::ranges::find(words, primitive);
    if (words.end() - lock >= 2 && python.process().ThreadByPthread(lock[1]) != nullptr) {
      return Awaited{Kind::kRLock, object, primitive, object + 8 * (lock - words.begin() + 1)};
    }
  }
  return std::nullopt;
}

std::optional<Address> SemaphoreAwaitedBy(Interpreter& python, const ThreadView& view) {
  const std::optional<FutexCall> call = FutexCallOf(view);
  const NativeFrame* caller = call && IsSemaphoreWait(view, *call) ? LibcCallerOf(view) : nullptr;
  if (caller == nullptr ||
      (caller->binary.get() != python.binary() && !absl::StartsWith(caller->library(), "_multiprocessing"))) {
    return std::nullopt;
  }
  return call->address;
}

bool IsOnStack(const ThreadView& view, Address address) {
  return address > view.native.frames.front().sp() && address < view.native.frames.back().sp();
}

Awaited IdentifyParked(Interpreter& python, const PyThread& thread, Address semaphore) {
  constexpr uint8_t kLockedWithWaiters = 3;
  Memory& memory = python.memory();
  Objects& objects = python.objects();
  const Address parked_at = memory.Follow(semaphore, kParkedAt);
  const Awaited awaited = Identify(objects, parked_at - python.layout().body, parked_at);
  // Events and the like pass no argument.
  if (awaited.kind != Kind::kUnknown || !IsOnStack(*thread.view, memory.Follow(semaphore, kParkArgument)) ||
      memory.Read<uint8_t>(parked_at) != kLockedWithWaiters) {
    return awaited;
  }
  const Address object = python.layout().free_threaded ? parked_at - python.layout().object_mutex : 0;
  if (!objects.TypeName(object).empty()) return {Kind::kMutex, object, parked_at};
  return BufferedFileWith(objects, Candidates(python, thread), parked_at).value_or(Awaited{Kind::kMutex, 0, parked_at});
}

Awaited Find(Interpreter& python, const PyThread& thread) {
  const std::optional<Address> semaphore = SemaphoreAwaitedBy(python, *thread.view);
  if (!semaphore) return {};
  if (IsOnStack(*thread.view, *semaphore)) return IdentifyParked(python, thread, *semaphore);
  Objects& objects = python.objects();
  const std::vector<Address> candidates = Candidates(python, thread);
  for (const Address object : candidates) {
    if (objects.FirstField(object) != *semaphore) continue;
    if (const Awaited awaited = Identify(objects, object, *semaphore); awaited.kind != Kind::kUnknown) return awaited;
  }
  if (const std::optional<Awaited> file = BufferedFileWith(objects, candidates, *semaphore)) return *file;
  return OwnedLockWith(python, candidates, *semaphore).value_or(Awaited{Kind::kUnknown, 0, *semaphore});
}

}  // namespace

Address ParkedAt(Interpreter& python, const ThreadView& thread) {
  const std::optional<Address> semaphore = SemaphoreAwaitedBy(python, thread);
  return semaphore && IsOnStack(thread, *semaphore) ? python.memory().Follow(*semaphore, kParkedAt) : 0;
}

const Awaited& AwaitedBy(Interpreter& python, const PyThread& thread) {
  const auto [slot, is_new] = python.Notes<AwaitedByThread>().threads.try_emplace(thread.view->tid());
  if (is_new) slot->second = Find(python, thread);
  return slot->second;
}

}  // namespace torchbpf::python
