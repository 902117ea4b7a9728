#include "runtimes/cpython/pools.h"

#include <algorithm>

#include "base/endings.h"
#include "runtimes/cpython/ended.h"
#include "runtimes/cpython/proxies.h"
#include "runtimes/cpython/reach.h"
#include "runtimes/futex.h"
#include "runtimes/ipc/ipc.h"
#include "runtimes/readings.h"

namespace torchbpf::python {
namespace {

constexpr absl::string_view kThreadPool = "/concurrent/futures/thread.py";
constexpr absl::string_view kPool = "/multiprocessing/pool.py";
constexpr size_t kMaxQueued = 4096;
constexpr size_t kFramesOfAPoll = 8;

const PyFrame* InProcessPool(const PyThread& thread, Names functions) {
  const PyFrame* frame = thread.Find("/concurrent/futures/process.py", functions);
  return frame != nullptr ? frame : thread.Find("/loky/process_executor.py", functions);
}

// A SimpleQueue is a list until 3.12, and a ring buffer after that. Free slots hold None or null.
std::vector<Address> QueuedItems(Interpreter& python, Address queue) {
  constexpr int kList = 16;
  constexpr int kRing = 24;
  constexpr int kRingCapacity = 32;
  Memory& memory = python.memory();
  const Address body = queue != 0 ? queue + python.layout().body : 0;
  std::vector<Address> items =
      python.layout().minor >= 13
          ? memory.Words(memory.Follow(body, kRing), std::min(memory.Follow(body, kRingCapacity), kMaxQueued))
          : python.objects().Elements(memory.Follow(body, kList));
  items.resize(std::min(items.size(), kMaxQueued));
  return items;
}

// The executors of one process, read once an inspection for all who wait for them.
struct Executors {
  struct Threads {
    std::vector<std::pair<Worker, Address>> workers;  // With the future that each runs.
    std::vector<Address> queued;
  };
  struct Processes {
    Address manager = 0;
    std::vector<std::pair<std::optional<uint64_t>, Address>> pending;  // Futures, with their numbers.
  };
  bool read = false;
  std::map<Address, Threads> of_threads;  // By queue.
  std::vector<Processes> of_processes;
};

const Executors& ExecutorsOf(Interpreter& python) {
  auto& executors = python.Notes<Executors>();
  if (std::exchange(executors.read, true)) return executors;
  Objects& objects = python.objects();
  for (const auto& [tid, thread] : python.threads()) {
    if (const PyFrame* loop = thread.Find(kThreadPool, {"_worker"})) {
      const Address item = python.frames().Local(*loop, "work_item");
      const auto [slot, is_new] = executors.of_threads.try_emplace(python.frames().Local(*loop, "work_queue"));
      slot->second.workers.emplace_back(Worker{thread.view->AsParty(), item}, objects.Attribute(item, "future"));
      for (const Address queued : is_new ? QueuedItems(python, slot->first) : std::vector<Address>()) {
        slot->second.queued.push_back(objects.Attribute(queued, "future"));
      }
    }
    if (const PyFrame* loop = InProcessPool(thread, {"run"})) {
      Executors::Processes& pool =
          executors.of_processes.emplace_back(Executors::Processes{python.frames().Local(*loop, "self")});
      for (const auto& [number, item] : objects.DictItems(objects.Attribute(pool.manager, "pending_work_items"))) {
        pool.pending.emplace_back(objects.Unsigned(number), objects.Attribute(item, "future"));
      }
    }
  }
  return executors;
}

void FindThreadWorkers(Interpreter& python, const IsAwaited& is_awaited, std::vector<Worker>& running,
                       std::vector<Worker>& pool) {
  for (const auto& [queue, executor] : ExecutorsOf(python).of_threads) {
    const bool queued = std::ranges::any_of(executor.queued, std::cref(is_awaited));
    for (const auto& [worker, future] : executor.workers) {
      if (is_awaited(future)) running.push_back(worker);
      if (queued) pool.push_back(worker);
    }
  }
}

// The executor's manager thread numbers the pending futures, and a worker process holds the number that it runs.
void FindProcessWorkers(const Readings& readings, Interpreter& python, const IsAwaited& is_awaited,
                        std::vector<Worker>& running, std::vector<Worker>& pool) {
  Objects& objects = python.objects();
  for (const auto& [manager, pending] : ExecutorsOf(python).of_processes) {
    std::set<std::optional<uint64_t>> numbers;
    for (const auto& [number, future] : pending) {
      if (is_awaited(future)) numbers.insert(number);
    }
    if (numbers.empty()) continue;
    for (const auto& [local_pid, handle] : objects.DictItems(objects.Attribute(manager, "processes"))) {
      const ProcessView* process =
          readings.job.FindLocalProcess(python.process(), objects.Unsigned(local_pid).value_or(0));
      Interpreter* child = process != nullptr ? readings.python.Of(*process) : nullptr;
      if (child == nullptr || child->MainThread() == nullptr) continue;
      const PyThread& main = *child->MainThread();
      const PyFrame* work = InProcessPool(main, {"_process_worker"});
      const Address call = work != nullptr ? child->frames().Local(*work, "call_item") : 0;
      const std::optional<uint64_t> number = child->objects().Unsigned(child->objects().Attribute(call, "work_id"));
      const bool in_call = number && main.Find("/multiprocessing/queues.py", {"get"}) == nullptr;
      pool.push_back({main.view->AsParty(), in_call ? *number + 1 : 0});
      if (in_call && numbers.contains(number)) running.push_back(pool.back());
    }
  }
}

// A worker of a multiprocessing Pool or ThreadPool.
std::pair<Interpreter*, const PyThread*> PoolWorker(const Readings& readings, Interpreter& python, Address handle) {
  Objects& objects = python.objects();
  if (const ThreadView* view = python.ThreadOfObject(handle)) {
    return {&python, python.ThreadOf(*view)};
  }
  const Address pid = objects.Attribute(objects.Attribute(handle, "_popen"), "pid");
  const ProcessView* process = readings.job.FindLocalProcess(python.process(), objects.Unsigned(pid).value_or(0));
  Interpreter* child = process != nullptr ? readings.python.Of(*process) : nullptr;
  return {child, child != nullptr ? child->MainThread() : nullptr};
}

// The frame of one of a Pool's own threads. They know their pool by its cache of pending results.
std::pair<const PyThread*, const PyFrame*> Handler(Interpreter& python, absl::string_view function, Address cache) {
  for (const auto& [tid, thread] : python.threads()) {
    const PyFrame* frame = thread.Find(kPool, {function});
    if (frame != nullptr && python.frames().Local(*frame, "cache") == cache) return {&thread, frame};
  }
  return {};
}

// A Pool replaces a worker that dies and forgets it, so a replacement may be all that is left to see.
std::optional<Party> LostWorker(const Readings& readings, Interpreter& python, Address cache, Nanos youngest_worker) {
  std::vector<Party> failed;
  for (const auto& [pid, child] : EndedChildren(readings, python.process())) {
    if (child.failed) failed.push_back(child.party);
  }
  const auto [keeper, frame] = Handler(python, "_handle_workers", cache);
  if (keeper == nullptr || youngest_worker <= keeper->view->facts.start_ns) return std::nullopt;
  if (failed.size() == 1) return failed[0];
  const bool recycles = python.objects().Unsigned(python.frames().Local(*frame, "maxtasksperchild")).has_value();
  return recycles && failed.empty() ? std::nullopt : std::optional(GoneParty(0, 0, {GoneReason::kProbablyDied}));
}

// No worker has the task: it has not been handed out, its result has not been handed on, or it is lost.
void ExplainIdlePool(const Readings& readings, Interpreter& python, Address pool, Nanos youngest_worker,
                     Resource& resource) {
  const Address cache = python.objects().Attribute(pool, "_cache");
  resource.basis = "the pool's own threads";
  for (const char* function : {"_handle_tasks", "_handle_results"}) {
    const auto [thread, frame] = Handler(python, function, cache);
    const bool at_rest = thread == nullptr || std::all_of(thread->stack.data(), frame, [](const PyFrame& inner) {
                           return inner.In("/multiprocessing/connection.py");
                         });
    if (!at_rest) resource.parties.push_back(thread->view->AsParty());
  }
  if (!resource.parties.empty()) return;
  const Address results = python.objects().Attribute(pool, "_result_handler");
  if (results != 0 && python.ThreadOfObject(results) == nullptr) {
    resource.parties = {EndOfThreadObject(readings.job, python, results)};
    if (python.process().forked()) return;
    resource.advice = {"pool_result_thread_ended"};
  } else if (const std::optional<Party> lost = LostWorker(readings, python, cache, youngest_worker)) {
    resource.parties = {*lost};
    resource.basis = "a task that no worker has, in a pool that has replaced one";
    resource.advice = {"pool_task_lost"};
  }
}

// Gives `resource` the parties of one job of a Pool, or of all. Returns a token that changes as the workers move on.
uint64_t AddPoolParties(const Readings& readings, Interpreter& python, Address pool, std::optional<uint64_t> job,
                        Resource& resource) {
  Objects& objects = python.objects();
  std::array<std::vector<Party>, 2> busy;  // With other jobs, and with this one.
  uint64_t token = 0;
  Nanos youngest = 0;
  for (const Address handle : objects.Elements(objects.Attribute(pool, "_pool"))) {
    const auto [its_python, worker] = PoolWorker(readings, python, handle);
    if (worker == nullptr) continue;
    youngest = std::max(youngest, worker->view->facts.start_ns);
    const PyFrame* loop = worker->Find(kPool, {"worker"});
    const auto number = [&, python = its_python](absl::string_view name) {
      return loop != nullptr ? python->objects().Unsigned(python->frames().Local(*loop, name)) : std::nullopt;
    };
    token = Fingerprint(token, number("job"), number("i"));
    // One that is still starting, or in its initialiser, holds the tasks up as well.
    const bool asks_for_work =
        loop != nullptr && loop != worker->stack.data() ? std::prev(loop)->function == "get" : loop != nullptr;
    if (number("job") || !asks_for_work) {
      busy.at(number("job") && number("job") == job ? 1 : 0).push_back(worker->view->AsParty());
    }
  }
  const bool running = !busy[1].empty();
  resource.needs_all = running || (!job && !busy[0].empty());
  resource.parties = busy.at(running ? 1 : 0);
  resource.evidence = running ? Evidence::kStrong : Evidence::kWeak;
  resource.basis = "the task on the worker's stack";
  if (resource.parties.empty()) ExplainIdlePool(readings, python, pool, youngest, resource);
  return token;
}

// The frame whose loop asks for results, if the thread has called nothing since but the standard library's waits.
const PyFrame* PollingFrame(Interpreter& python, const PyThread& thread) {
  for (size_t i = 0; i < std::min(thread.stack.size(), kFramesOfAPoll); ++i) {
    const PyFrame& frame = thread.stack[i];
    if (IsStandardLibrary(frame.file) || absl::StrContains(frame.file, "/multiprocess/") || frame.file == "<string>") {
      continue;
    }
    const bool polls = frame.Is("/joblib/parallel.py", {"_retrieve"}) ||
                       python.frames().Mentions(frame, {"ready", "done", "_number_left"});
    return polls ? &frame : nullptr;
  }
  return nullptr;
}

// That which ends by a timeout, and so could be part of a loop.
bool IsInTimedCall(Interpreter& python, const PyThread& thread) {
  if (const PyFrame* call = thread.Find("/multiprocessing/managers.py", {"_callmethod"})) {
    return IsTimedProxyCall(python, *call);
  }
  const std::optional<FutexCall> futex = FutexCallOf(*thread.view);
  return futex ? futex->timed
               : IsInSleep(*thread.view) || thread.Find("/multiprocessing/connection.py", {"poll"}) != nullptr;
}

void AddRunning(const ExecutorWorkers& workers, Resource& resource, uint64_t& token) {
  for (const Worker& worker : workers.running) {
    resource.parties.push_back(worker.party);
    token = Fingerprint(token, worker.item);
  }
}

}  // namespace

ExecutorWorkers FindExecutorWorkers(const Readings& readings, Interpreter& python, const IsAwaited& is_awaited) {
  ExecutorWorkers workers;
  FindThreadWorkers(python, is_awaited, workers.running, workers.pool);
  FindProcessWorkers(readings, python, is_awaited, workers.running, workers.pool);
  return workers;
}

// The result of apply, map or imap has a job number, which a worker keeps while it runs a part of that job.
std::optional<SeenWait> PoolResultWait(const Readings& readings, Interpreter& python, const PyThread& thread) {
  const PyFrame* call = thread.Find(kPool, {"wait", "next"});
  if (call == nullptr || call - thread.stack.data() > 2) return std::nullopt;
  Objects& objects = python.objects();
  const Address result = python.frames().Local(*call, "self");
  SeenWait wait = LockWait(readings.job, *thread.view,
                           {.key = KeyOf(python.process(), result),
                            .kind = WaitKind::kFuture,
                            .what = "the result of a multiprocessing pool"});
  wait.handover_token = AddPoolParties(readings, python, objects.Attribute(result, "_pool"),
                                       objects.Unsigned(objects.Attribute(result, "_job")), wait.resource);
  if (wait.timed && std::ranges::count(wait.resource.parties, Party::Kind::kGone, &Party::kind) > 0) {
    MakePoll(*thread.view, 0, wait);
  }
  return wait;
}

std::optional<SeenWait> PoolWorkWait(const Readings& readings, Interpreter& python, const PyThread& thread) {
  const ThreadView& view = *thread.view;
  if (!view.blocked()) return std::nullopt;
  const bool hands_out = InProcessPool(thread, {"wait_result_broken_or_wakeup"}) != nullptr;
  const PyFrame* poll =
      !hands_out && !view.library_thread && IsInTimedCall(python, thread) ? PollingFrame(python, thread) : nullptr;
  if (!hands_out && poll == nullptr) return std::nullopt;
  Objects& objects = python.objects();
  const std::vector<Address> nearby = hands_out ? std::vector<Address>() : NearbyObjects(python, thread);
  const bool any_future = hands_out || poll->In("/joblib/parallel.py");
  SeenWait wait{.resource = {.key = absl::StrCat("pool:", view.tid()),
                             .kind = WaitKind::kPoolWork,
                             .what = "the tasks of a pool to finish",
                             .evidence = Evidence::kWeak,
                             .basis = "the task on the worker's stack"},
                .request = true};
  uint64_t token = 0;
  const auto has_pending = [&](Address object) {
    return objects.IsInstance(object, "Pool") && !objects.DictItems(objects.Attribute(object, "_cache")).empty();
  };
  if (const auto pool = std::ranges::find_if(nearby, has_pending); pool != nearby.end()) {
    token = AddPoolParties(readings, python, *pool, std::nullopt, wait.resource);
  } else {
    const auto is_awaited = [&](Address future) {
      return future != 0 && (any_future || std::ranges::count(nearby, future) > 0);
    };
    ExecutorWorkers workers;
    if (!hands_out) FindThreadWorkers(python, is_awaited, workers.running, workers.pool);
    FindProcessWorkers(readings, python, is_awaited, workers.running, workers.pool);
    AddRunning(workers, wait.resource, token);
    if (wait.resource.parties.empty()) return std::nullopt;
  }
  MakePoll(view, token, wait);
  wait.moves = true;
  return wait;
}

}  // namespace torchbpf::python
