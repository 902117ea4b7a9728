#include "runtimes/asyncio/asyncio.h"

#include <algorithm>
#include <bit>

#include "runtimes/asyncio/callbacks.h"
#include "runtimes/cpython/crash.h"
#include "runtimes/cpython/ended.h"
#include "runtimes/cpython/holders.h"
#include "runtimes/cpython/library_rules.h"
#include "runtimes/cpython/pools.h"
#include "runtimes/cpython/providers.h"
#include "runtimes/cpython/reach.h"
#include "runtimes/futex.h"
#include "runtimes/ipc/ipc.h"
#include "runtimes/ipc/transfers.h"
#include "runtimes/lasting.h"
#include "runtimes/owners.h"
#include "runtimes/readings.h"

namespace torchbpf::asyncio {
namespace {

using python::Interpreter;
using python::PyFrame;
using python::PyThread;
using python::Signal;

class Awaits {
 public:
  Awaits(const Readings& readings, Interpreter& python, const PyThread& thread)
      : readings_(readings),
        python_(python),
        objects_(python.objects()),
        loops_(readings.event_loops.Of(python.process())),
        thread_(thread),
        view_(*thread.view),
        task_(loops_.tasks.at(view_.tid())),
        loop_(loops_.loops.at(task_.loop)) {}

  SeenWait Explain() {
    const PyFrame& innermost = thread_.stack[0];
    if (LoopIsBlocked()) return ForTheLoop();
    if (task_.awaited == 0) return Unknown("its turn to run");
    if (innermost.Is("/asyncio/tasks.py", {"sleep"})) {
      SeenWait wait = OutsideWait(view_, WaitKind::kSleep, "a sleep to end", /*timed=*/true);
      wait.polls = SecondsIn(python_.frames().Local(innermost, "delay")) <= kLongestPollSeconds;
      return wait;
    }
    if (innermost.function == "serve_forever" && !python_.process().IsUserSource(innermost.file)) {
      return OutsideWait(view_, WaitKind::kAccept, "a connection");
    }
    if (const auto task = loops_.ids.find(task_.awaited); task != loops_.ids.end()) {
      return ForTasks({python_.threads().at(task->second).view->AsParty()});
    }
    if (!IsWorthSearching()) return Unknown("a future");
    if (const std::optional<Signal> signal = AwaitedSignal()) return ForSignal(*signal);
    if (std::vector<Party> tasks = TasksThatComplete(python_, loops_, task_.awaited); !tasks.empty()) {
      return ForTasks(std::move(tasks));
    }
    if (std::optional<SeenWait> wait = ForExecutor()) return *wait;
    if (std::optional<SeenWait> wait = ForChild(innermost)) return *wait;
    return ForSignal({task_.awaited, WaitKind::kAwait, "a future", python::kResultMethods});
  }

 private:
  // What a library's task awaits matters only if the loop runs until it is done.
  bool IsWorthSearching() const {
    return (!view_.library_thread || task_.object == loop_.main_task) && SleepLasts(view_);
  }

  // 0 if it is no number.
  double SecondsIn(Address number) const {
    return objects_.TypeName(number) == "float" ? std::bit_cast<double>(objects_.FirstField(number))
                                                : static_cast<double>(objects_.Signed(number).value_or(0));
  }

  SeenWait Unknown(std::string what) const {
    SeenWait wait = OutsideWait(view_, WaitKind::kAwait, std::move(what));
    wait.idle = view_.library_thread;
    wait.timed = true;  // For all we know.
    return wait;
  }

  bool LoopIsBlocked() const {
    const ThreadView& thread = *loop_.thread->view;
    const bool in_callback = loop_.thread->Find("/asyncio/events.py", {"_run"}) != nullptr ||
                             loop_.thread->Find("/asyncio/base_events.py", {"_run_once"}) == nullptr;
    return !loop_.idle && in_callback &&
           (thread.facts.asleep_ns >= kLastingSleep || StaysInPlace(readings_.job, thread)) &&
           (thread.blocked() ||
            std::ranges::any_of(loops_.ids, [&](const auto& task) { return task.second == thread.tid(); }));
  }

  // A task that awaits others would not run anyway. One that sleeps or reads is being kept from it.
  SeenWait ForTheLoop() {
    const ThreadView& thread = *loop_.thread->view;
    const bool awaits_others = AwaitedSignal() || IsTask(objects_, task_.awaited) ||
                               !TasksThatComplete(python_, loops_, task_.awaited).empty();
    return {.resource = {.key = "event_loop:" + KeyOf(python_.process(), task_.loop),
                         .kind = WaitKind::kEventLoop,
                         .what = "its event loop, which a call is blocking",
                         .parties = {thread.AsParty()},
                         .evidence = Evidence::kStrong,
                         .basis = "the thread that runs the loop",
                         .advice = {"event_loop_blocked"}},
            .must_end = !view_.library_thread && !awaits_others,
            .idle = view_.library_thread,
            .until_changed = 0,
            .handover_token = Fingerprint(thread.place, thread.signs.counters, thread.signs.library_lines)};
  }

  SeenWait ForTasks(std::vector<Party> tasks) {
    const bool all =
        objects_.TypeName(task_.awaited) == "_GatheringFuture" || thread_.stack[0].In("/asyncio/taskgroups.py");
    return {.resource = {.key = "await:" + KeyOf(python_.process(), task_.awaited),
                         .kind = WaitKind::kJoin,
                         .what = tasks.size() == 1 ? "a task to end" : "tasks to end",
                         .needs_all = all,
                         .parties = std::move(tasks),
                         .evidence = Evidence::kStrong,
                         .basis = "the future that it awaits"},
            .timed = HasTimers()};
  }

  std::optional<SeenWait> ForExecutor() {
    const std::vector<Address> chained = ObjectsOfCallbacks(python_, task_.awaited);
    const auto [running, pool] = FindExecutorWorkers(
        readings_, python_, [&](Address future) { return future != 0 && std::ranges::binary_search(chained, future); });
    if (running.empty() && pool.empty()) return std::nullopt;
    SeenWait wait{
        .resource = {.key = "await:" + KeyOf(python_.process(), task_.awaited),
                     .kind = WaitKind::kPoolWork,
                     .what = running.empty() ? "a call that is queued in an executor" : "a call in an executor",
                     .needs_all = false,
                     .evidence = Evidence::kStrong,
                     .basis = "the task on the worker's stack"},
        .timed = HasTimers(),
        .request = true};
    for (const python::Worker& worker : running.empty() ? pool : running) wait.resource.parties.push_back(worker.party);
    return wait;
  }

  std::optional<SeenWait> ForChild(const PyFrame& frame) {
    if (!frame.Is("/asyncio/base_subprocess.py", {"_wait"})) return std::nullopt;
    const Address pid = objects_.Attribute(python_.frames().Local(frame, "self"), "_pid");
    const ProcessView* child = readings_.job.FindLocalProcess(python_.process(), objects_.Unsigned(pid).value_or(0));
    if (child == nullptr) return std::nullopt;
    return SeenWait{.resource = {.key = absl::StrCat("child:", python_.process().pid(), ":", child->pid()),
                                 .kind = WaitKind::kChild,
                                 .what = "a child process to end",
                                 .parties = {{Party::Kind::kProcess, child->pid()}},
                                 .basis = "the transport that it awaits"},
                    .timed = HasTimers()};
  }

  std::optional<Signal> AwaitedSignal() { return python::SignalOnStack(python_, thread_, /*shared=*/false); }

  // Any timer may be a timeout that cancels this task.
  bool HasTimers() const {
    const ThreadView& thread = *loop_.thread->view;
    return !loop_.idle || static_cast<int>(thread.argument(3)) >= 0;
  }

  // uvloop does not show which descriptor a callback is for, but there may be just one that it could be.
  const file_record* OnlyConnection() const {
    const Descriptors& descriptors = Descriptors::Of(readings_.job);
    std::vector<const file_record*> connections;
    for (const Polled& polled : loop_.idle ? PolledByEpoll(*loop_.thread->view) : std::vector<Polled>()) {
      const file_record* file = descriptors.Find(python_.process().pid(), polled.fd);
      if (file != nullptr && file->remote_port != 0) connections.push_back(file);
    }
    return connections.size() == 1 ? connections[0] : nullptr;
  }

  // A library's own future or event, which one of its protocols completes.
  SeenWait ForInput(int fd, const Signal& signal) {
    const file_record* file = fd != kNoDescriptor ? Descriptors::Of(readings_.job).Find(python_.process().pid(), fd)
                              : objects_.IsInstance(task_.loop, "uvloop.loop.Loop") ? OnlyConnection()
                                                                                    : nullptr;
    if (file == nullptr) return Unknown(signal.what);
    const bool writes = thread_.Find("/asyncio/streams.py", {"drain"}) != nullptr ||
                        IsOneOf(thread_.stack[0].function, {"sock_sendall", "sock_connect"});
    // A loop that is busy has not seen that there is room, as there mostly is.
    if (writes && !loop_.idle) return Unknown(signal.what);
    SeenWait wait = DescriptorWait(readings_, view_, *file, writes ? Direction::kWrite : Direction::kRead);
    wait.timed = HasTimers();
    // The task's next future can lie where its last one did.
    if (!writes) wait.handover_token = file->remote_port != 0 ? file->received : loop_.thread->view->facts.switches;
    return wait;
  }

  struct FinishedTask {
    Address object = 0;
    Address error = 0;
  };

  // Of those that the waiter's code refers to, one that has raised, or else any.
  FinishedTask NearbyFinishedTask() {
    FinishedTask finished;
    for (const Address object : NearbyObjects(python_, thread_)) {
      if (!IsTask(objects_, object) || loops_.ids.contains(object)) continue;
      const std::vector<Address> fields = objects_.Fields(object);
      const auto error = std::ranges::find_if(fields, [&](Address field) {
        return objects_.IsException(field) && objects_.TypeName(field) != "CancelledError";
      });
      if (error != fields.end()) return {object, *error};
      finished.object = object;
    }
    return finished;
  }

  // If the task has lost its connection, that is the one child that has failed without its parent noticing.
  std::optional<Party> DeadPeerOf(const FinishedTask& task) {
    if (!objects_.IsInstance(task.error, "ConnectionError") && !objects_.IsInstance(task.error, "EOFError")) return {};
    std::vector<Party> dead;
    for (const auto& [pid, child] : python::EndedChildren(readings_, python_.process())) {
      if (child.failed && !child.noticed) dead.push_back(child.party);
    }
    return dead.size() == 1 ? std::optional(dead[0]) : std::nullopt;
  }

  // A consumer that has died is missed even if others live, as it has taken an item with it.
  void AddFinishedTask(const Signal& signal, bool hopeless, Resource& resource) {
    const bool awaits_consumer =
        signal.kind == WaitKind::kQueueJoin || (hopeless && signal.kind == WaitKind::kQueuePut);
    const FinishedTask task = hopeless || awaits_consumer ? NearbyFinishedTask() : FinishedTask();
    if (task.object == 0) return;
    const std::string name = NameOfTask(python_, task.object);
    if (task.error == 0) {
      if (hopeless) resource.advice = {"task_ended", {name}};
      return;
    }
    const std::string error = DescribeException(python_, task.error);
    resource.advice = {"task_raised", {name, error}};
    if (const std::optional<Party> peer = DeadPeerOf(task)) {
      resource.parties.push_back(*peer);
      resource.basis = "a child that has ended, and a task that has lost its connection";
    } else if (awaits_consumer) {
      Party& party = resource.parties.emplace_back(GoneParty(python_.process().pid(), 0, {GoneReason::kRaised}));
      party.name = name;
      party.coroutine = true;
      resource.advice = {"consumer_task_raised"};
      absl::StrAppend(&party.note, " ", error);
      resource.basis = "a task that has raised, and that the waiter's code refers to";
    }
  }

  SeenWait ForSignal(const Signal& signal) {
    SeenWait wait{
        .resource = {.key = absl::StrCat(RowOf(signal.kind).name, ":", KeyOf(python_.process(), signal.object)),
                     .kind = signal.kind,
                     .what = signal.what + NameInCode(python_, thread_, signal.object),
                     .needs_all = false,
                     .evidence = Evidence::kStrong,
                     .basis = "the `async with` block on its stack"},
        .timed = HasTimers()};
    Resource& resource = wait.resource;
    if (signal.kind == WaitKind::kLock) wait.handover_token = 0;
    if (signal.kind == WaitKind::kLock || signal.kind == WaitKind::kSemaphore) {
      resource.parties = ThreadsInsideWith(python_, signal.object);
    }
    if (signal.kind == WaitKind::kSemaphore) resource.evidence = Evidence::kWeak;
    if (!resource.parties.empty()) return wait;

    const auto caller = std::ranges::find_if(thread_.stack, [](const PyFrame& frame) {
      return !frame.In("/asyncio/locks.py") && !frame.In("/asyncio/queues.py") &&
             !frame.Is("/asyncio/tasks.py", {"wait_for"});
    });
    const bool own_code = caller != thread_.stack.end() && python_.process().IsUserSource(caller->file);
    const std::optional<int> source = SourceThatCompletes(python_, task_.loop, signal.object);
    if (!own_code && (source || signal.kind == WaitKind::kAwait)) {
      return ForInput(source.value_or(kNoDescriptor), signal);
    }
    FindProviders(readings_, python_, thread_, signal, /*timed=*/false, resource);
    // A handler that has yet to start will not release a lock that another has taken.
    if (source && signal.kind != WaitKind::kLock) resource.parties.push_back({.kind = Party::Kind::kOutside});
    const bool hopeless = resource.searched && resource.parties.empty();
    const auto awaits_it = [&](const PyThread& other) {
      return python::SignalOnStack(python_, other, /*shared=*/false).value_or(Signal()).object == signal.object;
    };
    if (hopeless && signal.kind == WaitKind::kLock) {
      resource.advice = {"lock_not_released"};
      BlameUnreleasedAcquire(python_, signal.object, awaits_it, resource);
    } else {
      AddFinishedTask(signal, hopeless, resource);
    }
    // A server's handler that is on no stack yet could complete it.
    wait.must_end =
        hopeless && signal.kind == WaitKind::kAwait && !Descriptors::Listens(readings_.job, python_.process());
    return wait;
  }

  const Readings& readings_;
  Interpreter& python_;
  python::Objects& objects_;
  const EventLoops& loops_;
  const PyThread& thread_;
  const ThreadView& view_;
  const SuspendedTask& task_;
  const EventLoop& loop_;
};

// A thread that runs a loop until a task is done waits for that task, however often others wake it.
std::optional<SeenWait> LoopThreadWait(Interpreter& python, const EventLoops& loops, const ThreadView& view) {
  for (const auto& [object, loop] : loops.loops) {
    if (loop.thread->view != &view || !loop.idle) continue;
    SeenWait wait{.resource = {.key = absl::StrCat("loop:", view.tid()),
                               .kind = WaitKind::kJoin,
                               .what = "its main task to end",
                               .basis = "the call that runs the loop"},
                  .until_changed = loop.main_task};
    const auto task = loops.ids.find(loop.main_task);
    wait.resource.parties = task != loops.ids.end() ? std::vector{python.threads().at(task->second).view->AsParty()}
                            : loop.main_task != 0   ? TasksThatComplete(python, loops, loop.main_task)
                                                    : std::vector<Party>();
    if (!wait.resource.parties.empty()) return wait;
  }
  return std::nullopt;
}

std::optional<SeenWait> WaitOf(const Readings& readings, const ThreadView& view) {
  Interpreter* python = readings.python.Of(*view.process);
  if (python == nullptr) return std::nullopt;
  if (view.runs_on == 0) return LoopThreadWait(*python, readings.event_loops.Of(*view.process), view);
  return Awaits(readings, *python, *python->ThreadOf(view)).Explain();
}

}  // namespace
}  // namespace torchbpf::asyncio

namespace torchbpf {

Runtime AsyncioRuntime() { return {.waits = {{Layer::kFramework, asyncio::WaitOf}}}; }

}  // namespace torchbpf
