#include "runtimes/asyncio/submitted.h"

#include <algorithm>

#include "runtimes/asyncio/callbacks.h"
#include "runtimes/cpython/reach.h"
#include "runtimes/lasting.h"
#include "runtimes/owners.h"
#include "runtimes/readings.h"

namespace torchbpf::python {
namespace {

using asyncio::EventLoops;

// Once the loop has started the coroutine, its task and the thread's future refer to each other.
bool AddStartedTask(Interpreter& python, const EventLoops& loops, Address future, Resource& resource) {
  for (const Address object : asyncio::ObjectsOfCallbacks(python, future)) {
    const auto task = loops.ids.find(object);
    if (task == loops.ids.end()) continue;
    resource.parties = {python.threads().at(task->second).view->AsParty()};
    resource.evidence = Evidence::kStrong;
    resource.basis = "the task that the future is chained to";
    return true;
  }
  return false;
}

Address LoopSentTo(Interpreter& python, const EventLoops& loops, const PyThread& thread) {
  for (const Address object : NearbyObjects(python, thread)) {
    if (asyncio::IsEventLoop(python.objects(), object)) return object;
  }
  const auto own = std::ranges::find_if(loops.loops, [&](const auto& loop) { return loop.second.thread == &thread; });
  return own != loops.loops.end() ? own->first : 0;
}

void ExplainStoppedLoop(const JobView& job, Interpreter& python, Address loop, Resource& resource) {
  const std::optional<uint64_t> ident = python.objects().Unsigned(python.objects().Attribute(loop, "_thread_id"));
  resource.evidence = Evidence::kWeak;
  resource.basis = "the loop's record of its thread";
  if (ident && python.process().forked()) {
    resource.parties = {
        ThreadBeforeFork(job, python.process(), *ident).value_or(LeftByFork(python.process().parent_pid(), 0))};
    resource.advice = {"event_loop_forked"};
  } else {
    resource.searched = true;
    resource.advice = {"event_loop_not_running"};
  }
}

}  // namespace

bool AddEventLoop(const Readings& readings, Interpreter& python, const PyThread& thread, const Signal& signal,
                  Resource& resource) {
  const EventLoops& loops = readings.event_loops.Of(python.process());
  if (signal.kind == WaitKind::kFuture && AddStartedTask(python, loops, signal.object, resource)) return true;
  const auto caller = std::ranges::find_if_not(thread.stack, IsThreadPlumbing);
  const bool sent = caller != thread.stack.end() &&
                    python.frames().Mentions(*caller, {"run_coroutine_threadsafe", "call_soon_threadsafe"});
  // A bridge that feeds a loop from a queue makes the same call, but waits for something else.
  const Address loop = sent && (signal.kind == WaitKind::kFuture || signal.kind == WaitKind::kEvent)
                           ? LoopSentTo(python, loops, thread)
                           : 0;
  if (loop == 0) return false;
  const auto running = loops.loops.find(loop);
  if (running == loops.loops.end()) {
    // A loop of uvloop is found only through its tasks.
    if (!python.objects().IsInstance(loop, "BaseEventLoop") || python.objects().IsInstance(loop, "uvloop.loop.Loop")) {
      return false;
    }
    ExplainStoppedLoop(readings.job, python, loop, resource);
    return true;
  }
  const bool own = running->second.thread == &thread;
  if (running->second.idle) FindProviders(readings, python, thread, signal, /*timed=*/true, resource);
  if (!resource.parties.empty()) return true;
  resource.what = "a coroutine that it has sent to an event loop";
  resource.parties = {running->second.thread->view->AsParty()};
  resource.evidence = own ? Evidence::kStrong : Evidence::kWeak;
  resource.basis = "the thread that runs the loop";
  // A loop that is blocked owes its answer, however the caller waits for that.
  const ThreadView& runner = *running->second.thread->view;
  if (!running->second.idle && runner.blocked() && SleepLasts(runner)) resource.kind = WaitKind::kFuture;
  if (own) {
    resource.advice = {"blocks_own_event_loop"};
  }
  return true;
}

}  // namespace torchbpf::python
