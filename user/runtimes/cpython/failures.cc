#include "runtimes/cpython/failures.h"

#include <algorithm>

#include "rules/rules.h"
#include "runtimes/cpython/bytecode_paths.h"
#include "runtimes/cpython/crash.h"
#include "runtimes/cpython/library_rules.h"

namespace torchbpf::python {
namespace {

constexpr size_t kMaxKnownPlaces = 4096;
constexpr int kCloseSamples = 256;
constexpr int kSamplesOfARun = 16;
constexpr int kCatchesOfAHabit = 2;
constexpr int kInspectionsToForgetAFailure = 16;

// The same in every version. The first is from an exception's context, and the others from the object's header.
constexpr int kContextToTraceback = -8;
constexpr int kTracebackFrame = 8;
constexpr int kTracebackOffset = 16;
constexpr int kFrameData = 8;  // From 3.11, a frame object only points to the interpreter's frame.

struct FailingCall {
  Address frame = 0;
  uint64_t call = 0;  // Changes when it has returned.
  Failure failure;
  int catches = 0;
  bool handling = false;  // At the last sample.
  int inspections_since = 0;
};

struct FailingCalls {
  std::map<int, FailingCall> by_tid;
  int inspections_in_vain = 0;
  absl::flat_hash_map<std::pair<Address, int>, bool> may_retry;  // By code and offset.
};

const PyFrame* FrameAt(const PyThread& thread, Address address) {
  const auto frame = std::ranges::find(thread.stack, address, &PyFrame::address);
  return frame != thread.stack.end() ? &*frame : nullptr;
}

bool OnlyFailureRepeats(const Instructions& code, int offset) {
  const int next = code[InstructionAt(code, offset)].next;
  return next == kNowhere || !LeadsWithoutError(code, code[next].offset, offset);
}

// Nothing unless the instruction that has failed is in a loop.
std::optional<FailingCall> CallThatCaught(Interpreter& python, const PyThread& thread, const CaughtError& caught) {
  const PyFrame* frame = FrameAt(thread, caught.frame);
  const std::optional<Instructions> code =
      frame != nullptr ? ReadInstructions(python.objects(), frame->code) : std::nullopt;
  if (!code || InnermostLoop(*code, caught.offset).empty()) return std::nullopt;
  return FailingCall{caught.frame,
                     FingerprintOfCall(python, thread, *frame, 0),
                     {.retries = OnlyFailureRepeats(*code, caught.offset)}};
}

// Whether the user's innermost function is in a loop that only a failure can go round.
bool MayRetry(Interpreter& python, const PyThread& thread) {
  const auto own = std::ranges::find_if(
      thread.stack, [&](const PyFrame& frame) { return python.process().IsUserSource(frame.file); });
  if (own == thread.stack.end()) return false;
  auto& known = python.process().State<FailingCalls>().may_retry;
  if (known.size() > kMaxKnownPlaces) known.clear();
  const auto [slot, is_new] = known.try_emplace({own->code, own->offset});
  const std::optional<Instructions> code = is_new ? ReadInstructions(python.objects(), own->code) : std::nullopt;
  if (code) slot->second = !InnermostLoop(*code, own->offset).empty() && OnlyFailureRepeats(*code, own->offset);
  return slot->second;
}

// Returns whether it has found the thread in a handler that it was not in before.
bool Sample(Interpreter& python, const PyThread& thread, FailingCall& call) {
  const CaughtError caught = WhereCaught(python, ExceptionBeingHandled(python, thread));
  if (std::exchange(call.handling, caught.error != 0) || caught.error == 0) return false;
  // By the time that its message could be read, any other string of the program may lie there.
  const std::string error = python.objects().TypeName(caught.error);
  if (call.frame == 0) call = CallThatCaught(python, thread, caught).value_or(call);
  call.handling = true;
  if (call.frame != caught.frame || error.empty()) return false;
  call.failure.error = error;
  call.catches = std::min(call.catches + 1, kCatchesOfAHabit);
  call.inspections_since = 0;
  return true;
}

}  // namespace

// A traceback grows at its head as the exception goes outwards, so it starts with the frame that stopped it.
CaughtError WhereCaught(Interpreter& python, Address error) {
  Objects& objects = python.objects();
  const Rules& rules = python.process().classifier->rules();
  if (!objects.IsException(error) || rules.Lists(NameList::kRoutineExceptions, objects.TypeName(error))) return {};
  const Layout& layout = objects.layout();
  Memory& memory = objects.memory();
  const Address traceback = memory.Follow(error, layout.exception_context + kContextToTraceback);
  if (objects.TypeName(traceback) != "traceback") return {};
  const Address frame = memory.Follow(traceback, layout.body + kTracebackFrame);
  return {error, layout.minor >= 11 ? memory.Follow(frame, layout.body + kFrameData) : frame,
          memory.Read<int32_t>(traceback + layout.body + kTracebackOffset).value_or(-1)};
}

void WatchForFailures(Interpreter& python, const ThreadView& view) {
  const PyThread* thread = view.runs_on == 0 && !view.library_thread ? python.ThreadOf(view) : nullptr;
  if (thread == nullptr || !thread->fresh) return;
  auto& calls = python.process().State<FailingCalls>().by_tid;
  if (!calls.contains(view.tid())) {
    std::erase_if(calls, [&](const auto& call) { return !python.process().threads.contains(call.first); });
  }
  FailingCall& call = calls[view.tid()];
  const PyFrame* frame = call.frame != 0 ? FrameAt(*thread, call.frame) : nullptr;
  if (frame == nullptr || FingerprintOfCall(python, *thread, *frame, 0) != call.call ||
      ++call.inspections_since > kInspectionsToForgetAFailure) {
    call = {};
  }
  const bool settled = Sample(python, *thread, call) ||
                       (call.catches == kCatchesOfAHabit && call.inspections_since < kInspectionsToForgetAFailure / 2);
  if (settled || view.blocked() || !MayRetry(python, *thread)) return;
  // One try may simply be long, and then it is rarely worth looking again.
  int& in_vain = python.process().State<FailingCalls>().inspections_in_vain;
  if (++in_vain > kInspectionsToForgetAFailure && in_vain % kInspectionsToForgetAFailure != 0) return;
  for (int sample = 0; sample < kCloseSamples; ++sample) {
    // This returns once the thread has run, which on a busy host it may not have between two reads.
    if (sample % kSamplesOfARun == 0 && python.process().target->CopyStacks({view.tid()}).empty()) return;
    python.memory().Refresh();
    if (!Sample(python, *thread, call)) continue;
    in_vain = 0;
    if (call.catches == kCatchesOfAHabit) return;
  }
}

Failure RepeatedFailure(Interpreter& python, const PyThread& thread) {
  const auto& calls = python.process().State<FailingCalls>().by_tid;
  const auto call = calls.find(thread.view->tid());
  return call != calls.end() && call->second.catches == kCatchesOfAHabit ? call->second.failure : Failure();
}

std::optional<SeenTask> RetryTask(Interpreter& python, const PyThread& thread) {
  if (!RepeatedFailure(python, thread).retries) return std::nullopt;
  return SeenTask{{.kind = "retry", .what = "a loop that keeps failing"},
                  python.process().State<FailingCalls>().by_tid.at(thread.view->tid()).call};
}

}  // namespace torchbpf::python
