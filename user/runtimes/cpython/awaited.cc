#include "runtimes/cpython/awaited.h"

#include <algorithm>

#include "runtimes/futex.h"

namespace torchbpf::python {
namespace {

using Kind = Awaited::Kind;

constexpr size_t kNativeFramesSearched = 12;
constexpr size_t kBufferedWords = 24;

struct AwaitedByThread {
  std::map<int, Awaited> threads;
};

Awaited Identify(Objects& objects, Address object, Address primitive) {
  const std::string& type = objects.TypeName(object);
  if (type == "_thread.lock") return {Kind::kLock, object, primitive};
  if (type == "_thread.RLock") return {Kind::kRLock, object, primitive, object + kBody + 8};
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

Awaited Find(Interpreter& python, const PyThread& thread) {
  const ThreadView& view = *thread.view;
  const std::optional<FutexCall> call = FutexCallOf(view);
  const NativeFrame* caller = call && IsSemaphoreWait(view, *call) ? LibcCallerOf(view) : nullptr;
  if (caller == nullptr ||
      (caller->binary.get() != python.binary() && !absl::StartsWith(caller->library(), "_multiprocessing"))) {
    return {};
  }
  Memory& memory = python.memory();
  Objects& objects = python.objects();
  // A parked thread waits on a semaphore on its own stack, just after the address that it is parked at.
  if (call->address > view.native.frames.front().sp() && call->address < view.native.frames.back().sp()) {
    const Address parked_at = memory.Follow(call->address, -8);
    return Identify(objects, parked_at - kBody, parked_at);
  }
  const std::vector<Address> candidates = Candidates(python, thread);
  for (const Address object : candidates) {
    if (memory.Follow(object, kBody) != call->address) continue;
    if (const Awaited awaited = Identify(objects, object, call->address); awaited.kind != Kind::kUnknown) {
      return awaited;
    }
  }
  // A buffered file keeps its lock, and then its owner's ident.
  for (const Address object : candidates) {
    if (!absl::StartsWith(objects.TypeName(object), "_io.Buffered")) continue;
    const std::vector<uint64_t> words = memory.Words(object, kBufferedWords);
    if (const auto lock = std::ranges::find(words, call->address); lock != words.end()) {
      return {Kind::kBufferedFile, object, call->address, object + 8 * (lock - words.begin() + 1)};
    }
  }
  return {Kind::kUnknown, 0, call->address};
}

}  // namespace

const Awaited& AwaitedBy(Interpreter& python, const PyThread& thread) {
  const auto [slot, is_new] = python.Notes<AwaitedByThread>().threads.try_emplace(thread.view->tid());
  if (is_new) slot->second = Find(python, thread);
  return slot->second;
}

}  // namespace torchbpf::python
