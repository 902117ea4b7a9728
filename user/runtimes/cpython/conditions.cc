#include "runtimes/cpython/conditions.h"

#include <algorithm>

#include "runtimes/asyncio/submitted.h"
#include "runtimes/cpython/awaited.h"
#include "runtimes/cpython/futures.h"
#include "runtimes/cpython/holders.h"
#include "runtimes/cpython/library_rules.h"
#include "runtimes/cpython/providers.h"
#include "runtimes/futex.h"
#include "runtimes/readings.h"

namespace torchbpf::python {
namespace {

struct Releasers {
  std::map<std::string, Resource> by_key;
};

Signal Classify(Interpreter& python, const PyThread& thread, Address condition) {
  if (condition == 0) {
    return {AwaitedBy(python, thread).object, WaitKind::kQueueGet, "an item from SimpleQueue", kPutMethods};
  }
  return SignalOnStack(python, thread, /*shared=*/false)
      .value_or(Signal{condition, WaitKind::kCondition, "Condition", kNotifyMethods});
}

bool IsSimpleQueueWait(Interpreter& python, const PyThread& thread) {
  return AwaitedBy(python, thread).kind == Awaited::Kind::kSimpleQueue;
}

// Each waiter sleeps on a lock of its own, so nothing records who will wake it.
void AddReleasers(const Readings& readings, Interpreter& python, const PyThread& thread, const Signal& signal,
                  bool timed, Resource& resource) {
  if (resource.kind == WaitKind::kSemaphore) {
    resource.needs_all = false;
    resource.parties = ThreadsInsideWith(python, signal.object);
    resource.evidence = Evidence::kWeak;
    resource.basis = "the `with` blocks on their stacks";
    if (!resource.parties.empty()) return;
  }
  if (AddEventLoop(readings, python, thread, signal, resource)) return;
  FindProviders(readings, python, thread, signal, timed, resource);
  // The private lock's address is reused from one wait to the next, so the probes' history is a hint and no more.
  if (resource.parties.empty() && !timed &&
      resource.kind.IsOneOf({WaitKind::kQueueGet, WaitKind::kQueuePut, WaitKind::kQueueJoin})) {
    AddUsualWakers(readings.job, *thread.view, resource);
    resource.evidence = Evidence::kGuess;
  }
}

}  // namespace

std::optional<SeenWait> ConditionWait(const Readings& readings, Interpreter& python, const PyThread& thread) {
  const Address condition = ConditionAwaitedBy(python, thread);
  if (condition == 0 && !IsSimpleQueueWait(python, thread)) return std::nullopt;
  if (std::optional<SeenWait> wait = FutureWait(readings, python, thread)) return wait;
  const ThreadView& view = *thread.view;
  const Signal signal = Classify(python, thread, condition);
  SeenWait wait = FutexWait(readings.job, view,
                            {.key = absl::StrCat(RowOf(signal.kind).name, ":", KeyOf(python.process(), signal.object)),
                             .kind = signal.kind,
                             .what = signal.what});
  // A library's own thread is idle, whoever could give it work.
  wait.idle = view.library_thread;
  const bool searched = IsWorthSearching(readings.job, view);
  if (wait.timed || !searched) wait.resource.key = absl::StrCat(wait.resource.key, ":", view.tid());
  if (wait.timed && !view.library_thread) {
    const Address puts = python.objects().Attribute(signal.object, "unfinished_tasks");
    MakePoll(view, Fingerprint(python.objects().Signed(puts), view.facts.futex.satisfied), wait);
  }
  if (!searched) return wait;
  const auto [slot, is_new] = python.Notes<Releasers>().by_key.try_emplace(wait.resource.key, wait.resource);
  if (is_new) {
    slot->second.what = absl::StrCat(slot->second.what, NameInCode(python, thread, signal.object));
    AddReleasers(readings, python, thread, signal, wait.timed, slot->second);
  }
  wait.resource = slot->second;
  wait.must_end = wait.resource.kind == WaitKind::kFuture;
  return wait;
}

}  // namespace torchbpf::python
