#include "runtimes/cpython/retries.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "runtimes/cpython/crash.h"
#include "runtimes/ipc/file_locks.h"
#include "runtimes/ipc/ipc.h"
#include "runtimes/readings.h"

namespace torchbpf::python {
namespace {

constexpr size_t kFramesOfARetry = 2;

// These are how an empty poll ends, how a lock is found taken, or how a program is told to stop.
bool IsFailure(Objects& objects, Address error) {
  return error != 0 && !IsOneOf(objects.TypeName(error),
                                {"Empty", "Full", "BlockingIOError", "Again", "StopIteration", "IndexError", "KeyError",
                                 "timeout", "TimeoutError", "FileExistsError", "KeyboardInterrupt", "SystemExit",
                                 "ImportError", "ModuleNotFoundError", "GeneratorExit"});
}

// Outside its `except` block, a loop may still have kept the exception.
Address LastFailure(Interpreter& python, const PyThread& thread) {
  if (const Address handled = ExceptionBeingHandled(python, thread); IsFailure(python.objects(), handled)) {
    return handled;
  }
  const size_t count = python.frames().VariableNames(thread.stack[0]).size();
  for (size_t index = 0; index < count; ++index) {
    const Address value = python.frames().Variable(thread.stack[0], index);
    if (python.objects().IsException(value) && IsFailure(python.objects(), value)) return value;
  }
  return 0;
}

bool IsNamedForRetrying(const PyFrame& frame) {
  return ContainsAny(absl::AsciiStrToLower(frame.function), {"retry", "backoff"}) ||
         ContainsAny(frame.file, {"/tenacity/", "/backoff/", "/retry.py"});
}

}  // namespace

std::optional<SeenWait> RetryWait(const Readings& readings, Interpreter& python, const PyThread& thread) {
  const ThreadView& view = *thread.view;
  if (thread.stack.empty() || !IsInSleep(view) || FilePoll(readings.job, view)) return std::nullopt;
  const Address error = LastFailure(python, thread);
  const auto inner_end = thread.stack.begin() + static_cast<ptrdiff_t>(std::min(thread.stack.size(), kFramesOfARetry));
  if (error == 0 && std::none_of(thread.stack.begin(), inner_end, IsNamedForRetrying)) return std::nullopt;
  SeenWait wait = SleepWait(readings.job, view);
  wait.resource.key = absl::StrCat("retry:", view.tid());
  wait.resource.kind = WaitKind::kRetry;
  wait.resource.what = absl::StrCat("its next try", error != 0 ? ", after " : "", DescribeException(python, error));
  wait.resource.advice = {"retries_for_ever"};
  wait.request = true;
  wait.idle = false;
  MakePoll(view, 0, wait);
  wait.until_changed = 0;  // Its counters may only count the tries.
  return wait;
}

}  // namespace torchbpf::python
