#include "runtimes/cpython/conditions.h"

#include <algorithm>

#include "runtimes/cpython/awaited.h"
#include "runtimes/cpython/futures.h"
#include "runtimes/cpython/holders.h"
#include "runtimes/futex.h"

namespace torchbpf::python {
namespace {

// Searching the frames is dear, and a busy job is always in some short wait.
constexpr Nanos kWorthSearching = 50 * kMillisecond;

struct Signal {
  Address object;
  const char* kind;
  const char* what;
  bool idle = false;
  Names released_by = {};  // The methods that end the wait.
};

struct Releasers {
  std::map<std::string, Resource> by_key;
};

Signal Classify(Interpreter& python, const PyThread& thread, Address condition) {
  static const Names kPut = {"put", "put_nowait"};
  static const Names kGet = {"get", "get_nowait"};
  static const Names kTaskDone = {"task_done"};
  static const Names kNotify = {"notify", "notify_all"};
  static const Names kWait = {"wait"};
  if (condition == 0) return {AwaitedBy(python, thread).object, "queue_get", "an item from SimpleQueue", true, kPut};
  const size_t index = thread.stack.size() > 2 && thread.stack[1].Is("/threading.py", {"wait_for"}) ? 2 : 1;
  if (index < thread.stack.size()) {
    const PyFrame& caller = thread.stack[index];
    const Address self = python.frames().Local(caller, "self");
    if (caller.Is("/queue.py", {"get"})) return {self, "queue_get", "an item from Queue", true, kPut};
    if (caller.Is("/queue.py", {"put"})) return {self, "queue_put", "room in Queue", false, kGet};
    if (caller.Is("/queue.py", {"join"})) return {self, "queue_join", "task_done() on Queue", false, kTaskDone};
    if (caller.Is("/threading.py", {"acquire"})) return {self, "semaphore", "Semaphore"};
    if (caller.Is("/threading.py", {"_wait", "_enter"})) return {self, "barrier", "Barrier", false, kWait};
    // Who could set an event says little: an idle server's main thread sets its stop event on Ctrl-C.
    if (caller.Is("/threading.py", {"wait"})) return {self, "event", "Event"};
  }
  return {condition, "condition", "Condition", false, kNotify};
}

bool IsSimpleQueueWait(Interpreter& python, const PyThread& thread) {
  return AwaitedBy(python, thread).kind == Awaited::Kind::kSimpleQueue;
}

// Each waiter sleeps on a lock of its own, so nothing records who will wake it.
void AddReleasers(Scene& scene, Interpreter& python, const PyThread& thread, const Signal& signal, Resource& resource) {
  resource.needs_all = false;
  if (resource.kind == "semaphore") {
    resource.parties = ThreadsInsideWith(python, signal.object);
    resource.evidence = Evidence::kWeak;
    resource.basis = "the `with` blocks on their stacks";
    return;
  }
  if (signal.released_by.size() == 0) return;
  const auto waits_too = [&](const PyThread& other) {
    const Address condition = ConditionAwaitedBy(python, other);
    if (condition == 0 && !IsSimpleQueueWait(python, other)) return false;
    const Signal others = Classify(python, other, condition);
    return others.object == signal.object && absl::string_view(others.kind) == signal.kind;
  };
  resource.parties = ThreadsThatUse(python, signal.object, signal.released_by, waits_too);
  resource.basis = absl::StrCat("code on its stack that can call ", *signal.released_by.begin(), "()");
  // The private lock's address is reused from one wait to the next, so the probes' history is a hint and no more.
  if (resource.parties.empty() && absl::StartsWith(resource.kind, "queue")) {
    AddUsualWakers(scene, *thread.view, resource);
  }
  resource.evidence = Evidence::kGuess;
}

}  // namespace

std::optional<SeenWait> ConditionWait(Scene& scene, Interpreter& python, const PyThread& thread) {
  const Address condition = ConditionAwaitedBy(python, thread);
  if (condition == 0 && !IsSimpleQueueWait(python, thread)) return std::nullopt;
  if (std::optional<SeenWait> wait = FutureWait(scene, python, thread)) return wait;

  const ThreadView& view = *thread.view;
  const Signal signal = Classify(python, thread, condition);
  SeenWait wait =
      FutexWait(scene, view,
                {.key = absl::StrCat(signal.kind, ":", KeyOf(python.process(), signal.object)), .kind = signal.kind});
  // A library's own thread is idle, whoever could give it work.
  wait.idle = signal.idle || view.helper;
  const bool lasting = !view.ran || static_cast<Nanos>(view.record.asleep_ns) >= kWorthSearching;
  if (!lasting || wait.timed || view.helper) {
    wait.resource.what = signal.what;
    absl::StrAppend(&wait.resource.key, ":", view.tid());
    return wait;
  }
  const auto [slot, is_new] = python.Notes<Releasers>().by_key.try_emplace(wait.resource.key, wait.resource);
  if (is_new) {
    slot->second.what = signal.what + NameInCode(python, thread, signal.object);
    AddReleasers(scene, python, thread, signal, slot->second);
  }
  wait.resource = slot->second;
  return wait;
}

}  // namespace torchbpf::python
