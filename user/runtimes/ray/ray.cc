#include "runtimes/ray/ray.h"

#include <algorithm>
#include <cstring>
#include <set>

#include "base/text.h"
#include "runtimes/ipc/descriptors.h"
#include "runtimes/readings.h"
#include "runtimes/rpc/remote_calls.h"
#include "target/other_processes.h"

namespace torchbpf {
namespace {

using python::Interpreter;
using python::PyFrame;
using python::PyThread;

constexpr absl::string_view kWorkerModule = "/ray/_private/worker.py";
constexpr size_t kTaskIdSize = 24;
constexpr size_t kActorIdSize = 16;  // The end of a task's id, and ends with the job's four bytes in turn.
constexpr size_t kIdBodySize = 80;
constexpr size_t kMaxAwaited = 256;
constexpr size_t kMaxTasksOnAStack = 32;
constexpr size_t kMaxStackSearched = 64 << 10;
constexpr uint64_t kTaskWorkerMode = 1;
constexpr Nanos kSearchInterval = 2 * kSecond;

std::string BytesAt(Memory& memory, Address address, size_t size) {
  std::string bytes(size, '\0');
  return memory.ReadBytes(address, bytes.data(), size) ? bytes : "";
}

bool IsSmallNumber(uint32_t number) { return number != 0 && number < 1 << 26; }

// Each id ends with the number of its job.
bool EndsWithJob(absl::string_view id) {
  uint32_t job = 0;
  if (id.size() >= sizeof job) std::memcpy(&job, id.data() + id.size() - sizeof job, sizeof job);
  return IsSmallNumber(job);
}

// Within an ObjectRef, the id ends with two small numbers: its job's, and its place among the task's results.
std::string TaskOfObject(python::Objects& objects, Address reference) {
  if (!absl::EndsWith(objects.TypeName(reference), "ObjectRef")) return "";
  const Address body = reference + objects.layout().body;
  for (Address id = body + 8; id < body + kIdBodySize - kTaskIdSize; id += 8) {
    const uint32_t job = objects.memory().Read<uint32_t>(id + kTaskIdSize - 4).value_or(0);
    const uint32_t index = objects.memory().Read<uint32_t>(id + kTaskIdSize).value_or(0);
    if (IsSmallNumber(job) && IsSmallNumber(index)) return BytesAt(objects.memory(), id, kTaskIdSize);
  }
  return "";
}

std::string ActorOfTask(const std::string& task) { return task.substr(kTaskIdSize - kActorIdSize); }

const PyFrame* CallThatWaits(const PyThread& thread) {
  return !thread.stack.empty() && thread.stack[0].Is(kWorkerModule, {"get_objects", "wait"}) ? thread.stack.data()
                                                                                             : nullptr;
}

// It has an empty id for those that cannot be read.
std::set<std::string> AwaitedTasks(Interpreter& python, const PyThread& thread) {
  const PyFrame* call = CallThatWaits(thread);
  if (call == nullptr) return {};
  const Address waitables = python.frames().Local(*call, "ray_waitables");
  std::set<std::string> tasks;
  for (const Address reference : python.objects().Elements(
           waitables != 0 ? waitables : python.frames().Local(*call, "object_refs"), kMaxAwaited)) {
    tasks.insert(TaskOfObject(python.objects(), reference));
  }
  return tasks;
}

Address GlobalWorker(Interpreter& python) { return python.ModuleGlobal("ray._private.worker", "global_worker"); }

// Two clusters give their tasks the same ids. Each has a name of its own, which is the same on all its hosts.
std::string NameOfCluster(Interpreter& python) {
  python::Objects& objects = python.objects();
  return objects.String(objects.Attribute(objects.Attribute(GlobalWorker(python), "node"), "_session_name"));
}

bool InRaylet(const NativeFrame& frame) { return absl::StartsWith(frame.library(), "_raylet"); }

// The frames through which Ray has called a task hold its id. Empty for a thread that runs none.
std::string CallingFrames(const PyThread& thread) {
  const std::vector<NativeFrame>& frames = thread.view->native.frames;
  const auto outer = std::find_if(frames.rbegin(), frames.rend(), InRaylet);
  const auto task = std::find_if(
      outer, frames.rend(), [](const NativeFrame& frame) { return frame.function() == "_PyEval_EvalFrameDefault"; });
  if (task == frames.rend() || thread.stack.empty()) return "";
  const Address end = std::min(outer->stack_end, task->stack_end + kMaxStackSearched);
  return end > task->stack_end ? BytesAt(*thread.view->process->memory, task->stack_end, end - task->stack_end) : "";
}

// What a task that is no actor's has in place of the actor's id, before the job's number.
std::string NoActor() {
  std::string ones(kActorIdSize - sizeof(uint32_t), '\xff');
  return ones;
}

// A task's id ends with that of its actor.
std::set<std::string> TasksIn(const std::string& frames, const std::string& actor) {
  constexpr size_t kOwnPart = kTaskIdSize - kActorIdSize;
  const std::string mark = actor.empty() ? NoActor() : actor;
  std::set<std::string> tasks;
  for (size_t at = frames.find(mark, kOwnPart); at != std::string::npos && tasks.size() < kMaxTasksOnAStack;
       at = frames.find(mark, at + 1)) {
    const std::string task = frames.substr(at - kOwnPart, kTaskIdSize);
    if (task.size() == kTaskIdSize && EndsWithJob(task)) tasks.insert(task);
  }
  return tasks;
}

struct Worker {
  bool read = false;
  Interpreter* python = nullptr;  // Null if the process is no worker.
  std::string cluster;
  std::string actor;  // Its id. Empty if it is no actor, or has yet to load the class.
  bool starting = false;
  bool legible = true;
  bool awaits_signal = false;                 // An event or a queue, which is often there for a later call to set.
  std::vector<Party> in_tasks;                // Its threads that are.
  std::vector<Party> coroutines;              // Those of the user's, in an actor whose methods are async.
  std::vector<const PyThread*> in_user_code;  // Its threads and coroutines that are.
  std::map<int, std::vector<Provision>> provisions;  // By thread.
};

void ReadThreadsOfWorker(Worker& worker) {
  for (const auto& [tid, thread] : worker.python->threads()) {
    if (const std::string frames = CallingFrames(thread); !frames.empty()) {
      worker.in_tasks.push_back(thread.view->AsParty());
      // Those frames may hold other ids too, and a task does not wait for itself.
      const std::set<std::string> awaited = AwaitedTasks(*worker.python, thread);
      for (const std::string& task : TasksIn(frames, worker.actor)) {
        if (!awaited.contains(task)) worker.provisions[tid].push_back({RemoteKey("task", worker.cluster, task)});
      }
    }
    if (thread.view->stack == nullptr || std::ranges::none_of(*thread.view->stack, &Frame::user)) continue;
    worker.in_user_code.push_back(&thread);
    if (thread.view->runs_on != 0) worker.coroutines.push_back(thread.view->AsParty());
    if (!thread.stack.empty() &&
        (thread.stack[0].In("/asyncio/locks.py") || thread.stack[0].In("/asyncio/queues.py"))) {
      worker.awaits_signal = true;
    }
  }
  // The threads of one that awaits a signal are not all that could end a call to it.
  if (worker.actor.empty() || worker.awaits_signal) return;
  const Key key = RemoteKey(worker.coroutines.empty() ? "actor" : "async_actor", worker.cluster, worker.actor);
  for (const std::vector<Party>* busy : {&worker.in_tasks, &worker.coroutines}) {
    for (const Party& party : *busy) worker.provisions[party.tid].push_back({key, Evidence::kWeak});
  }
}

// Null if the process is none.
const Worker* WorkerOf(const Readings& readings, const ProcessView& process) {
  Interpreter* python = process.forked() ? nullptr : readings.python.Of(process);
  if (python == nullptr) return nullptr;
  auto& worker = python->Notes<Worker>();
  if (std::exchange(worker.read, true)) return worker.python != nullptr ? &worker : nullptr;
  const PyThread* main = python->MainThread();
  if (main == nullptr || main->Find("/ray/_private/workers/default_worker.py", {"<module>"}) == nullptr) return nullptr;
  python::Objects& objects = python->objects();
  // Those that spill and restore objects take no tasks. One that is starting has no mode yet.
  if (objects.Unsigned(objects.Attribute(GlobalWorker(*python), "mode")) > kTaskWorkerMode) return nullptr;
  worker.python = python;
  worker.cluster = NameOfCluster(*python);
  worker.starting = main->Find(kWorkerModule, {"main_loop"}) == nullptr;
  // An ActorID ends with the id's bytes.
  for (const auto& [id, instance] : objects.DictItems(objects.Attribute(GlobalWorker(*python), "actors"))) {
    const Address end = id + python->memory().Follow(objects.TypeOf(id), python->layout().type_basic_size);
    worker.actor = BytesAt(python->memory(), end - kActorIdSize, kActorIdSize);
    worker.legible = EndsWithJob(worker.actor);
  }
  ReadThreadsOfWorker(worker);
  return &worker;
}

void RayProvisions(const Readings& readings, const ThreadView& view, std::vector<Provision>& provisions) {
  const Worker* worker = WorkerOf(readings, *view.process);
  if (worker == nullptr || !worker->provisions.contains(view.tid())) return;
  std::ranges::copy(worker->provisions.at(view.tid()), std::back_inserter(provisions));
}

struct Cluster {
  Nanos searched_at = 0;
  bool complete = false;  // The last search found no process that is not watched yet, and no other host.
  bool elsewhere = false;
  std::set<int> services;  // Its raylet and its control service.
};

// With `ray start`, the workers are no descendants of the driver. They descend from the raylet that it is connected to.
const Cluster& FindCluster(const JobView& job, const ProcessView& driver) {
  auto& cluster = driver.State<Cluster>();
  if (cluster.complete && job.now - cluster.searched_at < kSearchInterval) return cluster;
  const Descriptors& descriptors = Descriptors::Of(job);
  const auto name_of = [&](int pid) { return job.target.ReadKernelFile(ProcPath(pid, "comm"), kIdBodySize); };
  const auto user_of = [&](int pid) { return StatusOf(job.target, pid).value_or(TaskStatus{.uid = ~0U}).uid; };
  std::set<int> services;
  for (const file_record* socket : descriptors.SocketsOf(driver.pid())) {
    for (const Party& peer : descriptors.OtherEnd(*socket, Direction::kWrite)) {
      if (peer.pid != 0 && IsOneOf(name_of(peer.pid), {"raylet\n", "gcs_server\n"}) &&
          user_of(peer.pid) == user_of(driver.live_tid())) {
        services.insert(peer.pid);
      }
    }
  }
  cluster = {.searched_at = job.now, .complete = true, .elsewhere = services.size() < 2, .services = services};
  for (const int pid : services) {
    if (job.FindProcess(pid) != nullptr) continue;
    job.target.Watch(pid);
    cluster.complete = false;
  }
  // Each other node keeps a connection to the cluster's control service.
  for (const file_record* connection : descriptors.Outbound()) {
    const bool own_address = std::ranges::equal(connection->local_address, connection->remote_address);
    cluster.elsewhere = cluster.elsewhere || (!own_address && services.contains(static_cast<int>(connection->pid)));
  }
  return cluster;
}

// One that is starting does not know the cluster's name yet.
std::vector<const Worker*> WorkersOfCluster(const Readings& readings, const ProcessView& caller,
                                            const std::string& name, const Cluster& cluster) {
  std::vector<const Worker*> workers;
  for (const auto& [pid, process] : readings.job.processes) {
    const Worker* worker = process.uid() == caller.uid() ? WorkerOf(readings, process) : nullptr;
    if (worker == nullptr) continue;
    if (worker->cluster.empty() ? cluster.services.contains(process.parent_pid()) : worker->cluster == name) {
      workers.push_back(worker);
    }
  }
  return workers;
}

std::vector<Key> KeysOfTasks(const std::string& cluster, const std::set<std::string>& tasks) {
  std::set<Key> keys;
  for (const std::string& task : tasks) {
    if (task.empty()) continue;
    keys.insert({RemoteKey("task", cluster, task), RemoteKey("actor", cluster, ActorOfTask(task)),
                 RemoteKey("async_actor", cluster, ActorOfTask(task))});
  }
  return {keys.begin(), keys.end()};
}

bool AnyProvides(const std::vector<const Worker*>& workers, const std::vector<Key>& needs) {
  const std::set<Key> needed(needs.begin(), needs.end());
  for (const Worker* worker : workers) {
    for (const auto& [tid, provisions] : worker->provisions) {
      if (std::ranges::any_of(provisions, [&](const Provision& one) { return needed.contains(one.key); })) return true;
    }
  }
  return false;
}

// It could be a worker that has the task.
bool HasUnreadableProcess(const Readings& readings, const Cluster& cluster) {
  return std::ranges::any_of(readings.job.processes, [&](const auto& entry) {
    const ProcessView& process = entry.second;
    if (!cluster.services.contains(process.parent_pid()) || process.zombie()) return false;
    if (const Worker* worker = WorkerOf(readings, process)) return !worker->legible;
    return !process.readable() ||
           (readings.python.Of(process) == nullptr && !readings.python.VersionOf(process).empty());
  });
}

bool IsActorOf(const Worker& worker, const std::set<std::string>& tasks) {
  return std::ranges::any_of(
      tasks, [&](const std::string& task) { return !task.empty() && ActorOfTask(task) == worker.actor; });
}

// Those that are starting, and the threads that run some task.
void AddAnyBusy(const std::vector<const Worker*>& workers, const ThreadView& waiter, Resource& resource) {
  for (const Worker* worker : workers) {
    if (worker->starting) resource.parties.push_back({Party::Kind::kProcess, worker->python->process().pid()});
    std::ranges::copy_if(worker->in_tasks, std::back_inserter(resource.parties),
                         [&](const Party& party) { return party.tid != waiter.tid(); });
  }
}

// An actor that runs none of the user's code answers when others have got somewhere, as the controller of Ray Train
// does and the barrier behind its report(). Those that wait for it too cannot be what it needs.
void AddCoordinated(const std::vector<const Worker*>& workers, const Worker& actor, Resource& resource) {
  std::vector<Party> relaying;  // They wait for some other task or actor.
  for (const Worker* worker : workers) {
    for (const PyThread* thread : worker->in_user_code) {
      if (CallThatWaits(*thread) == nullptr) {
        resource.parties.push_back(thread->view->AsParty());
      } else if (!IsActorOf(actor, AwaitedTasks(*worker->python, *thread))) {
        relaying.push_back(thread->view->AsParty());
      }
    }
  }
  if (resource.parties.empty()) resource.parties = std::move(relaying);
  resource.what = "a call to a Ray actor that runs none of your code";
  resource.basis = "your code on the cluster's other workers";
}

// Any code that is at work may yet make the call that gives an actor its signal.
void AddSignalled(const std::vector<const Worker*>& workers, const Worker& actor, Resource& resource) {
  std::ranges::copy(actor.in_tasks, std::back_inserter(resource.parties));
  std::ranges::copy(actor.coroutines, std::back_inserter(resource.parties));
  for (const Worker* worker : workers) {
    for (const PyThread* thread : worker->in_user_code) {
      if (worker != &actor && thread->view->ran && CallThatWaits(*thread) == nullptr) {
        resource.parties.push_back(thread->view->AsParty());
      }
    }
  }
}

// For the actors that provide no key, because what they answer depends on the whole cluster. False if none of them
// explains the wait.
bool AddActors(const std::vector<const Worker*>& workers, const ThreadView& waiter, const std::set<std::string>& tasks,
               Resource& resource) {
  std::set<std::string> absent;
  for (const std::string& task : tasks) {
    if (!task.empty() && !absl::StartsWith(ActorOfTask(task), NoActor())) absent.insert(ActorOfTask(task));
  }
  const Worker* idle = nullptr;
  for (const Worker* worker : workers) {
    if (!IsActorOf(*worker, tasks)) continue;
    if (worker->awaits_signal) AddSignalled(workers, *worker, resource);
    absent.erase(worker->actor);
    idle = worker;
  }
  if (!resource.parties.empty()) return true;
  // Beside an actor that has not started, an idle one has more likely answered already.
  if (idle == nullptr || !absent.empty()) return false;
  AddCoordinated(workers, *idle, resource);
  if (resource.parties.empty()) AddAnyBusy(workers, waiter, resource);
  if (resource.parties.empty()) resource.parties = {{Party::Kind::kProcess, idle->python->process().pid()}};
  return true;
}

// For a cluster that is all on this host, and in which no thread provides what is awaited. False if that may only seem
// so.
bool ExplainUnprovided(const Readings& readings, const ThreadView& waiter, const Cluster& cluster,
                       const std::vector<const Worker*>& workers, const std::set<std::string>& tasks,
                       Resource& resource) {
  resource.needs_all = false;
  resource.evidence = Evidence::kWeak;
  resource.basis = "the actor's id in the object's";
  if (AddActors(workers, waiter, tasks, resource)) return true;
  if (tasks.empty() || tasks.contains("") || HasUnreadableProcess(readings, cluster)) return false;
  // It may be waiting for a worker to start, or for the resources that another task holds.
  AddAnyBusy(workers, waiter, resource);
  resource.what = "a Ray task or actor that has not been scheduled";
  resource.basis = "the workers that are busy with other tasks";
  resource.advice = {"ray_work_unscheduled"};
  // So that a verdict waits for the inspection that has them.
  if (!cluster.complete) {
    resource.parties = {{.kind = Party::Kind::kOutside, .note = "a worker that is not watched yet"}};
  }
  return true;
}

std::optional<SeenWait> WaitOf(const Readings& readings, const ThreadView& view) {
  const JobView& job = readings.job;
  if (view.script.empty() || !absl::EndsWith(view.script[0].frame.file, kWorkerModule)) return std::nullopt;
  Interpreter* python = readings.python.Of(*view.process);
  const PyThread* thread = python != nullptr ? python->ThreadOf(view) : nullptr;
  if (thread == nullptr || CallThatWaits(*thread) == nullptr) return std::nullopt;
  const PyFrame& call = thread->stack[0];
  const bool all = call.function == "get_objects";
  python::Objects& objects = python->objects();
  const std::string name = NameOfCluster(*python);
  const std::set<std::string> tasks = name.empty() ? std::set<std::string>() : AwaitedTasks(*python, *thread);
  const bool timed = all && IsOneOf(objects.TypeName(python->frames().Local(call, "timeout")), {"int", "float"});
  SeenWait wait{.resource = {.key = absl::StrCat("ray:", view.tid()),
                             .kind = WaitKind::kRemoteCall,
                             .what = "the result of a Ray task",
                             .needs_all = all,
                             .evidence = Evidence::kStrong,
                             .basis = "the task's id on the worker's stack"},
                .idle = view.library_thread,
                .timed = timed,
                .request = true,
                .until_changed = Fingerprint(tasks)};
  const Cluster& cluster = FindCluster(job, *view.process);
  const std::vector<const Worker*> workers = WorkersOfCluster(readings, *view.process, name, cluster);
  std::vector<Key> needs = KeysOfTasks(name, tasks);
  const bool provided = AnyProvides(workers, needs);
  if (Resource resource = wait.resource;
      !provided && !cluster.elsewhere && ExplainUnprovided(readings, view, cluster, workers, tasks, resource)) {
    wait.resource = std::move(resource);
    return wait;
  }
  wait.resource.needs = std::move(needs);
  if (provided) return wait;
  const absl::string_view what = tasks.empty() || tasks.contains("") ? "a Ray task whose id cannot be read"
                                                                     : "a Ray task that no worker in sight has";
  MarkUnseen(job, view, view.library_thread ? "" : what, wait);
  return wait;
}

}  // namespace

Runtime RayRuntime() { return {.waits = {{Layer::kFramework, WaitOf}}, .provides = RayProvisions}; }

}  // namespace torchbpf
