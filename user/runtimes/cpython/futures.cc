#include "runtimes/cpython/futures.h"

#include <algorithm>

#include "runtimes/futex.h"

namespace torchbpf::python {
namespace {

constexpr absl::string_view kBase = "/concurrent/futures/_base.py";
constexpr absl::string_view kThreadPool = "/concurrent/futures/thread.py";
constexpr absl::string_view kProcessPool = "/concurrent/futures/process.py";
constexpr absl::string_view kPool = "/multiprocessing/pool.py";
constexpr size_t kMaxQueued = 4096;

using IsAwaited = std::function<bool(Address future)>;

struct Worker {
  Party party;
  uint64_t item = 0;  // Tells one piece of work from the next; 0 while idle.
};

// A SimpleQueue is a list until 3.12, and a ring buffer after that. Free slots hold None or null.
std::vector<Address> QueuedItems(Interpreter& python, Address queue) {
  constexpr int kList = 32;
  constexpr int kRing = 40;
  constexpr int kRingCapacity = 48;
  Memory& memory = python.memory();
  std::vector<Address> items =
      python.layout().minor >= 13
          ? memory.Words(memory.Follow(queue, kRing), std::min(memory.Follow(queue, kRingCapacity), kMaxQueued))
          : python.objects().Elements(memory.Follow(queue, kList));
  items.resize(std::min(items.size(), kMaxQueued));
  return items;
}

void FindThreadWorkers(Interpreter& python, const IsAwaited& is_awaited, std::vector<Worker>& running,
                       std::vector<Worker>& pool) {
  const auto awaited_item = [&](Address item) { return is_awaited(python.objects().Attribute(item, "future")); };
  std::map<Address, bool> queue_has_it;
  for (const auto& [tid, thread] : python.threads()) {
    const PyFrame* loop = thread.Find(kThreadPool, {"_worker"});
    if (loop == nullptr) continue;
    const Address item = python.frames().Local(*loop, "work_item");
    const Address queue = python.frames().Local(*loop, "work_queue");
    const Worker worker{thread.view->AsParty(), item};
    if (awaited_item(item)) running.push_back(worker);
    const auto [slot, is_new] = queue_has_it.try_emplace(queue);
    if (is_new) slot->second = std::ranges::any_of(QueuedItems(python, queue), awaited_item);
    if (slot->second) pool.push_back(worker);
  }
}

// The executor's manager thread numbers the pending futures, and a worker process holds the number that it runs.
void FindProcessWorkers(Scene& scene, Interpreter& python, const IsAwaited& is_awaited, std::vector<Worker>& running,
                        std::vector<Worker>& pool) {
  Objects& objects = python.objects();
  for (const auto& [tid, thread] : python.threads()) {
    const PyFrame* loop = thread.Find(kProcessPool, {"run"});
    const Address manager = loop != nullptr ? python.frames().Local(*loop, "self") : 0;
    std::set<std::optional<uint64_t>> numbers;
    for (const auto& [number, item] : objects.DictItems(objects.Attribute(manager, "pending_work_items"))) {
      if (is_awaited(objects.Attribute(item, "future"))) numbers.insert(objects.Unsigned(number));
    }
    if (numbers.empty()) continue;
    for (const auto& [local_pid, handle] : objects.DictItems(objects.Attribute(manager, "processes"))) {
      ProcessView* process = scene.FindLocalProcess(python.process(), objects.Unsigned(local_pid).value_or(0));
      Interpreter* child = process != nullptr ? Interpreter::Of(*process) : nullptr;
      if (child == nullptr || child->MainThread() == nullptr) continue;
      const PyThread& main = *child->MainThread();
      const PyFrame* work = main.Find(kProcessPool, {"_process_worker"});
      const Address call = work != nullptr ? child->frames().Local(*work, "call_item") : 0;
      const std::optional<uint64_t> number = child->objects().Unsigned(child->objects().Attribute(call, "work_id"));
      const bool in_call = number && main.Find("/multiprocessing/queues.py", {"get"}) == nullptr;
      pool.push_back({main.view->AsParty(), in_call ? *number + 1 : 0});
      if (in_call && numbers.contains(number)) running.push_back(pool.back());
    }
  }
}

// A worker of a multiprocessing Pool or ThreadPool.
std::pair<Interpreter*, const PyThread*> PoolWorker(Scene& scene, Interpreter& python, Address handle) {
  Objects& objects = python.objects();
  if (const ThreadView* view =
          python.process().ThreadByPthread(objects.Unsigned(objects.Attribute(handle, "_ident")).value_or(0))) {
    return {&python, python.ThreadOf(*view)};
  }
  const Address pid = objects.Attribute(objects.Attribute(handle, "_popen"), "pid");
  ProcessView* process = scene.FindLocalProcess(python.process(), objects.Unsigned(pid).value_or(0));
  Interpreter* child = process != nullptr ? Interpreter::Of(*process) : nullptr;
  return {child, child != nullptr ? child->MainThread() : nullptr};
}

// The result of apply, map or imap has a job number, which a worker keeps while it runs a part of that job.
std::optional<SeenWait> PoolResultWait(Scene& scene, Interpreter& python, const PyThread& thread) {
  const PyFrame* call = thread.Find(kPool, {"wait", "next"});
  if (call == nullptr || call - thread.stack.data() > 2) return std::nullopt;
  Objects& objects = python.objects();
  const Address result = python.frames().Local(*call, "self");
  const std::optional<uint64_t> job = objects.Unsigned(objects.Attribute(result, "_job"));
  std::array<std::vector<Party>, 2> busy;  // With other jobs, and with this one.
  uint64_t turn = 0;
  for (const Address handle : objects.Elements(objects.Attribute(objects.Attribute(result, "_pool"), "_pool"))) {
    const auto [its_python, worker] = PoolWorker(scene, python, handle);
    const PyFrame* loop = worker != nullptr ? worker->Find(kPool, {"worker"}) : nullptr;
    if (loop == nullptr) continue;
    const auto number = [&, python = its_python](absl::string_view name) {
      return python->objects().Unsigned(python->frames().Local(*loop, name));
    };
    turn = Fingerprint(turn, number("job"), number("i"));
    if (number("job")) busy.at(number("job") == job ? 1 : 0).push_back(worker->view->AsParty());
  }
  const bool running = !busy[1].empty();
  SeenWait wait = LockWait(
      scene, *thread.view,
      {.key = KeyOf(python.process(), result),
       .kind = "future",
       .what = "the result of a multiprocessing pool",
       .needs_all = running,
       .parties = busy.at(running ? 1 : 0),
       .evidence = running ? Evidence::kStrong : Evidence::kWeak,
       .basis = "the task on the worker's stack",
       .advice = running || !busy[0].empty() ? ""
                                             : "No worker has the task. A Pool replaces a worker that dies, but loses "
                                               "what it was running. ProcessPoolExecutor raises an error instead."});
  wait.turn = turn;
  return wait;
}

}  // namespace

std::optional<SeenWait> FutureWait(Scene& scene, Interpreter& python, const PyThread& thread) {
  if (std::optional<SeenWait> wait = PoolResultWait(scene, python, thread)) return wait;
  const bool on_one = thread.stack.size() > 1 && thread.stack[1].Is(kBase, {"result", "exception"});
  if (!on_one && !(thread.stack.size() > 2 && thread.stack[2].Is(kBase, {"wait", "as_completed"}))) return std::nullopt;
  // wait() and as_completed() put one waiter object on the list of each of their futures.
  const Address subject =
      on_one ? python.frames().Local(thread.stack[1], "self") : python.frames().Local(thread.stack[2], "waiter");
  const IsAwaited is_awaited = [&](Address future) {
    if (on_one || future == 0) return future != 0 && future == subject;
    return std::ranges::count(python.objects().Elements(python.objects().Attribute(future, "_waiters")), subject) > 0;
  };
  std::vector<Worker> running;
  std::vector<Worker> pool;
  FindThreadWorkers(python, is_awaited, running, pool);
  FindProcessWorkers(scene, python, is_awaited, running, pool);

  const bool queued = running.empty() && !pool.empty();
  const bool needs_all = !queued && (on_one || python.objects().TypeName(subject) == "_AllCompletedWaiter");
  Resource resource{.key = KeyOf(python.process(), subject),
                    .kind = "future",
                    .what = queued   ? "a future that is queued behind its pool's other tasks"
                            : on_one ? "a future"
                                     : "futures",
                    .needs_all = needs_all,
                    .evidence = Evidence::kStrong,
                    .basis = queued ? "the pool's queue" : "the task on the worker's stack"};
  if (queued) {
    resource.advice =
        "A task must not wait for another task of the same pool unless a worker is sure to be free. Use "
        "a second pool, or wait outside the task.";
  } else if (running.empty()) {
    resource.advice = "No pool in this process has that future. Find the code that should call its set_result().";
  }
  uint64_t turn = 0;
  for (const Worker& worker : queued ? pool : running) {
    resource.parties.push_back(worker.party);
    turn = Fingerprint(turn, worker.item);
  }
  SeenWait wait = LockWait(scene, *thread.view, std::move(resource));
  // Unless it is the one future that is running, the pool may be getting through other tasks all the while.
  wait.turn = on_one && !queued ? std::nullopt : std::optional(turn);
  return wait;
}

}  // namespace torchbpf::python
