#include "runtimes/cpython/retries.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "runtimes/cpython/bytecode_paths.h"
#include "runtimes/cpython/crash.h"
#include "runtimes/cpython/failures.h"
#include "runtimes/ipc/file_locks.h"
#include "runtimes/ipc/ipc.h"
#include "runtimes/readings.h"

namespace torchbpf::python {
namespace {

constexpr size_t kFramesOfARetry = 16;
constexpr size_t kFramesThatKeepErrors = 3;
constexpr size_t kMaxArguments = 32;

// Those that the frame at `depth` has caught: the one that is being handled, and any that it has kept in a variable.
std::vector<CaughtError> FailuresIn(Interpreter& python, const PyThread& thread, size_t depth,
                                    const CaughtError& handled) {
  const PyFrame& frame = thread.stack[depth];
  std::vector<CaughtError> failures;
  if (handled.frame == frame.address) failures.push_back(handled);
  const size_t count = depth < kFramesThatKeepErrors ? python.frames().VariableNames(frame).size() : 0;
  for (size_t index = 0; index < count; ++index) {
    CaughtError kept = WhereCaught(python, python.frames().Variable(frame, index));
    kept.kept = true;
    if (kept.frame == frame.address) failures.push_back(kept);
  }
  return failures;
}

// The first of the failures of the frame at `depth` that lies in the thread's innermost loop, or 0.
Address FailureInLoop(Objects& objects, const PyThread& thread, size_t depth,
                      const std::vector<CaughtError>& failures) {
  for (size_t at = 0; at <= depth; ++at) {
    const std::optional<Instructions> instructions = ReadInstructions(objects, thread.stack[at].code);
    if (!instructions) return 0;
    const std::vector<bool> loop = InnermostLoop(*instructions, thread.stack[at].offset);
    if (loop.empty()) continue;
    const auto found = std::ranges::find_if(failures, [&](const CaughtError& failure) {
      // If the loop also sleeps after a success, an error that it has kept may be long past.
      return failure.offset >= 0 && loop[InstructionAt(*instructions, failure.offset)] &&
             !(failure.kept && LeadsWithoutError(*instructions, failure.offset, thread.stack[at].offset));
    });
    return at == depth && found != failures.end() ? found->error : 0;
  }
  return 0;
}

struct Retry {
  Address error = 0;  // 0 if the failure is not known.
  size_t depth = 0;   // Of the frame that tries again.
};

// A retry is a loop that holds both the failure and the sleep.
std::optional<Retry> FindRetry(Interpreter& python, const PyThread& thread) {
  const auto is_own = [&](size_t depth) { return python.process().IsUserSource(thread.stack[depth].file); };
  const bool by_library = HasRole{FrameRole::kRetries}(thread.stack[0]);
  const CaughtError handled = WhereCaught(python, ExceptionBeingHandled(python, thread));
  for (size_t depth = 0; depth < std::min(thread.stack.size(), kFramesOfARetry); ++depth) {
    if (by_library && is_own(depth)) break;
    const std::vector<CaughtError> failures = FailuresIn(python, thread, depth, handled);
    if (failures.empty()) continue;
    const Address error = by_library ? failures[0].error : FailureInLoop(python.objects(), thread, depth, failures);
    if (error != 0) return Retry{error, depth};
  }
  return by_library ? std::optional(Retry()) : std::nullopt;
}

// Any thread may assign to a global, so only those count that the script has passed to its call.
uint64_t FingerprintOfPassedGlobals(Interpreter& python, const PyFrame& script, const PyFrame& called) {
  Objects& objects = python.objects();
  absl::flat_hash_set<Address> passed;
  const size_t count = std::min(python.frames().VariableNames(called).size(), kMaxArguments);
  for (size_t index = 0; index < count; ++index) {
    const Address value = python.frames().Variable(called, index);
    passed.insert(value);
    if (objects.TypeName(value) != "tuple") continue;
    for (const Address element : objects.Elements(value, kMaxArguments)) passed.insert(element);
  }
  uint64_t fingerprint = 0;
  for (const Address global : python.frames().References(script)) {
    if (passed.contains(global)) fingerprint = Fingerprint(fingerprint, global, objects.Signed(global));
  }
  return fingerprint;
}

// Changes when the user's loop around the retry goes on, which shows that a try has got through, as at a rate limiter.
// The retry's own variables may only count the tries, and so may those of a loop that would catch its error.
uint64_t RoundOfCaller(Interpreter& python, const PyThread& thread, const Retry& retry) {
  for (size_t depth = retry.depth + 1; depth < std::min(thread.stack.size(), kFramesOfARetry); ++depth) {
    const PyFrame& frame = thread.stack[depth];
    if (!python.process().IsUserSource(frame.file)) continue;
    const std::optional<Instructions> instructions = ReadInstructions(python.objects(), frame.code);
    if (!instructions) return 0;
    const std::vector<bool> loop = InnermostLoop(*instructions, frame.offset);
    const int at = InstructionAt(*instructions, frame.offset);
    const int handler = at != kNowhere ? (*instructions)[at].handler : kNowhere;
    if (handler != kNowhere && (loop.empty() || loop[handler])) return 0;
    if (loop.empty()) continue;
    return frame.function == "<module>" ? FingerprintOfPassedGlobals(python, frame, thread.stack[depth - 1])
                                        : python.frames().FingerprintOfVariables(frame);
  }
  return 0;
}

}  // namespace

std::optional<SeenWait> RetryWait(const Readings& readings, Interpreter& python, const PyThread& thread) {
  const ThreadView& view = *thread.view;
  if (thread.stack.empty() || !IsInSleep(view)) return std::nullopt;
  if (view.facts.history.poll.check != FILE_CHECK_ERROR && FilePoll(readings.job, view)) return std::nullopt;
  const std::optional<Retry> retry = FindRetry(python, thread);
  if (!retry) return std::nullopt;
  const std::string error = DescribeException(python, retry->error);
  SeenWait wait = SleepWait(readings.job, view);
  wait.resource.key = absl::StrCat("retry:", view.tid());
  wait.resource.kind = WaitKind::kRetry;
  wait.resource.what = absl::StrCat("its next try", error.empty() ? "" : ", after ", error);
  if (!error.empty()) wait.resource.reasons.push_back({"last_try_raised", {error}});
  wait.resource.advice = {"retries_for_ever"};
  wait.request = true;
  wait.idle = false;
  MakePoll(view, 0, wait);
  wait.until_changed = RoundOfCaller(python, thread, *retry);
  return wait;
}

}  // namespace torchbpf::python
