#include "runtimes/cpython/futures.h"

#include <algorithm>

#include "runtimes/asyncio/submitted.h"
#include "runtimes/cpython/pools.h"
#include "runtimes/cpython/providers.h"
#include "runtimes/futex.h"
#include "runtimes/readings.h"

namespace torchbpf::python {
namespace {

constexpr absl::string_view kBase = "/concurrent/futures/_base.py";

SeenWait BareFutureWait(const Readings& readings, Interpreter& python, const PyThread& thread, Address future,
                        Resource resource) {
  SeenWait wait = LockWait(readings.job, *thread.view, std::move(resource));
  wait.handover_token.reset();
  if (!IsWorthSearching(readings.job, *thread.view)) return wait;
  const Signal signal{future, WaitKind::kFuture, "", kResultMethods};
  if (!AddEventLoop(readings, python, thread, signal, wait.resource)) {
    FindProviders(readings, python, thread, signal, wait.timed, wait.resource);
  }
  if (wait.timed && std::ranges::count(wait.resource.parties, Party::Kind::kGone, &Party::kind) > 0) {
    MakePoll(*thread.view, 0, wait);
  }
  if (wait.resource.parties.empty() && wait.resource.advice.empty()) {
    wait.resource.advice = {"future_has_no_pool"};
  }
  return wait;
}

}  // namespace

std::optional<SeenWait> FutureWait(const Readings& readings, Interpreter& python, const PyThread& thread) {
  if (std::optional<SeenWait> wait = PoolResultWait(readings, python, thread)) return wait;
  const bool on_one = thread.stack.size() > 1 && thread.stack[1].Is(kBase, {"result", "exception"});
  if (!on_one && !(thread.stack.size() > 2 && thread.stack[2].Is(kBase, {"wait", "as_completed"}))) return std::nullopt;
  // wait() and as_completed() put one waiter object on the list of each of their futures.
  const Address subject =
      on_one ? python.frames().Local(thread.stack[1], "self") : python.frames().Local(thread.stack[2], "waiter");
  const IsAwaited is_awaited = [&](Address future) {
    if (on_one || future == 0) return future != 0 && future == subject;
    return std::ranges::count(python.objects().Elements(python.objects().Attribute(future, "_waiters")), subject) > 0;
  };
  const auto [running, pool] = FindExecutorWorkers(readings, python, is_awaited);
  const bool queued = running.empty() && !pool.empty();
  const bool needs_all = !queued && (on_one || python.objects().TypeName(subject) == "_AllCompletedWaiter");
  Resource resource{.key = KeyOf(python.process(), subject),
                    .kind = WaitKind::kFuture,
                    .what = queued   ? "a future that is queued behind its pool's other tasks"
                            : on_one ? "a future"
                                     : "futures",
                    .needs_all = needs_all,
                    .evidence = Evidence::kStrong,
                    .basis = queued ? "the pool's queue" : "the task on the worker's stack"};
  if (queued) {
    resource.advice = {"future_queued_in_pool"};
  } else if (running.empty() && on_one) {
    return BareFutureWait(readings, python, thread, subject, std::move(resource));
  }
  uint64_t token = 0;
  for (const Worker& worker : queued ? pool : running) {
    resource.parties.push_back(worker.party);
    token = Fingerprint(token, worker.item);
  }
  SeenWait wait = LockWait(readings.job, *thread.view, std::move(resource));
  // Unless it is the one future that is running, the pool may be getting through other tasks all the while.
  wait.handover_token = on_one && !queued ? std::nullopt : std::optional(token);
  return wait;
}

}  // namespace torchbpf::python
