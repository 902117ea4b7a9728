#include "runtimes/ray/ray.h"

#include <algorithm>
#include <set>

#include "base/text.h"
#include "runtimes/ipc/descriptors.h"
#include "runtimes/readings.h"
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
constexpr size_t kMaxStackSearched = 64 << 10;
constexpr Nanos kSearchInterval = 2 * kSecond;

std::string BytesAt(Memory& memory, Address address, size_t size) {
  std::string bytes(size, '\0');
  return memory.ReadBytes(address, bytes.data(), size) ? bytes : "";
}

// Within an ObjectRef, the id ends with two small numbers: its job's, and its place among the task's results.
std::string TaskOfObject(python::Objects& objects, Address reference) {
  constexpr uint32_t kSmall = 1 << 26;
  if (!absl::EndsWith(objects.TypeName(reference), "ObjectRef")) return "";
  const Address body = reference + objects.layout().body;
  for (Address id = body + 8; id < body + kIdBodySize - kTaskIdSize; id += 8) {
    const uint32_t job = objects.memory().Read<uint32_t>(id + kTaskIdSize - 4).value_or(0);
    const uint32_t index = objects.memory().Read<uint32_t>(id + kTaskIdSize).value_or(0);
    if (job != 0 && job < kSmall && index != 0 && index < kSmall) return BytesAt(objects.memory(), id, kTaskIdSize);
  }
  return "";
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

struct Worker {
  const ProcessView* process = nullptr;
  std::string actor;  // Some bytes around its actor's id. Empty if it is no actor, or has yet to load the class.
  std::map<int, std::string> calling_frames;  // By thread.
  std::vector<Party> coroutines;              // Those of the user's, in an actor whose methods are async.
  std::vector<const PyThread*> in_user_code;  // Its threads and coroutines that are.
  bool starting = false;
};

struct Workers {
  Nanos read_at = 0;
  std::vector<Worker> all;
};

const std::vector<Worker>& WorkersOf(const Readings& readings) {
  auto& workers = readings.job.states.Get<Workers>();
  if (std::exchange(workers.read_at, readings.job.now) == readings.job.now) return workers.all;
  workers.all.clear();
  for (const auto& [pid, process] : readings.job.processes) {
    Interpreter* python = readings.python.Of(process);
    const PyThread* main = python != nullptr ? python->MainThread() : nullptr;
    if (main == nullptr || process.forked() ||
        main->Find("/ray/_private/workers/default_worker.py", {"<module>"}) == nullptr) {
      continue;
    }
    Worker& worker = workers.all.emplace_back(
        Worker{.process = &process, .starting = main->Find(kWorkerModule, {"main_loop"}) == nullptr});
    python::Objects& objects = python->objects();
    for (const auto& [id, instance] :
         objects.DictItems(objects.Attribute(python->ModuleGlobal("ray._private.worker", "global_worker"), "actors"))) {
      worker.actor =
          BytesAt(python->memory(), id,
                  std::min<size_t>(python->memory().Follow(objects.TypeOf(id), python->layout().type_basic_size),
                                   python->layout().body + kIdBodySize));
    }
    for (const auto& [tid, thread] : python->threads()) {
      if (std::string frames = CallingFrames(thread); !frames.empty()) worker.calling_frames[tid] = std::move(frames);
      if (thread.view->stack == nullptr || std::ranges::none_of(*thread.view->stack, &Frame::user)) continue;
      worker.in_user_code.push_back(&thread);
      if (thread.view->runs_on != 0) worker.coroutines.push_back(thread.view->AsParty());
    }
  }
  return workers.all;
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

// Another cluster on the host gives its tasks the same ids.
std::vector<const Worker*> WorkersOfCluster(const Readings& readings, const ProcessView& caller,
                                            const Cluster& cluster) {
  const JobView& job = readings.job;
  const auto is_ours = [&](int service) { return cluster.services.contains(service); };
  std::vector<const Worker*> workers;
  for (const Worker& worker : WorkersOf(readings)) {
    const ProcessView& process = *worker.process;
    if (process.uid() == caller.uid() &&
        (is_ours(process.parent_pid()) || job.IsDescendant(process.pid(), caller.pid()) ||
         std::ranges::any_of(FindCluster(job, process).services, is_ours))) {
      workers.push_back(&worker);
    }
  }
  return workers;
}

// It could be a worker that has the task.
bool HasUnreadableProcess(const Readings& readings, const Cluster& cluster) {
  return std::ranges::any_of(readings.job.processes, [&](const auto& entry) {
    const ProcessView& process = entry.second;
    return cluster.services.contains(process.parent_pid()) && !process.zombie() &&
           (!process.readable() ||
            (readings.python.Of(process) == nullptr && !readings.python.VersionOf(process).empty()));
  });
}

Party ThreadOf(const Worker& worker, int tid) { return worker.process->threads.at(tid).AsParty(); }

const PyFrame* CallThatWaits(const PyThread& thread) {
  return !thread.stack.empty() && thread.stack[0].Is(kWorkerModule, {"get_objects", "wait"}) ? thread.stack.data()
                                                                                             : nullptr;
}

// It has an empty id for those that cannot be read.
std::set<std::string> AwaitedTasks(Interpreter& python, const PyFrame& call) {
  const Address waitables = python.frames().Local(call, "ray_waitables");
  std::set<std::string> tasks;
  for (const Address reference : python.objects().Elements(
           waitables != 0 ? waitables : python.frames().Local(call, "object_refs"), kMaxAwaited)) {
    tasks.insert(TaskOfObject(python.objects(), reference));
  }
  return tasks;
}

bool IsActorOf(const Worker& worker, const std::set<std::string>& tasks) {
  return std::ranges::any_of(tasks, [&](const std::string& task) {
    return !task.empty() && absl::StrContains(worker.actor, task.substr(kTaskIdSize - kActorIdSize));
  });
}

bool AddRunning(const std::vector<const Worker*>& workers, const ThreadView& waiter, const std::set<std::string>& tasks,
                Resource& resource) {
  for (const Worker* worker : workers) {
    for (const auto& [tid, frames] : worker->calling_frames) {
      const auto runs = [&, &bytes = frames](const std::string& task) { return absl::StrContains(bytes, task); };
      if (tid != waiter.tid() && std::ranges::any_of(tasks, runs)) resource.parties.push_back(ThreadOf(*worker, tid));
    }
  }
  resource.basis = "the task's id on the worker's stack";
  return !resource.parties.empty();
}

// Those that are starting, and the threads that run some task.
void AddAnyBusy(const std::vector<const Worker*>& workers, const ThreadView& waiter, Resource& resource) {
  for (const Worker* worker : workers) {
    if (worker->starting) resource.parties.push_back({Party::Kind::kProcess, worker->process->pid()});
    for (const auto& [tid, frames] : worker->calling_frames) {
      if (tid != waiter.tid()) resource.parties.push_back(ThreadOf(*worker, tid));
    }
  }
}

// An actor that runs none of the user's code answers when others have got somewhere, as the controller of Ray Train
// does and the barrier behind its report(). Those that wait for it too cannot be what it needs.
void AddCoordinated(const Readings& readings, const std::vector<const Worker*>& workers, const Worker& actor,
                    Resource& resource) {
  std::vector<Party> relaying;  // They wait for some other task or actor.
  for (const Worker* worker : workers) {
    Interpreter& python = *readings.python.Of(*worker->process);
    for (const PyThread* thread : worker->in_user_code) {
      const PyFrame* call = CallThatWaits(*thread);
      if (call == nullptr) {
        resource.parties.push_back(thread->view->AsParty());
      } else if (!IsActorOf(actor, AwaitedTasks(python, *call))) {
        relaying.push_back(thread->view->AsParty());
      }
    }
  }
  if (resource.parties.empty()) resource.parties = std::move(relaying);
  resource.what = "a call to a Ray actor that runs none of your code";
  resource.basis = "your code on the cluster's other workers";
}

// An actor's event or queue is often there for a later call to set, which any code that is at work may yet make.
void AddPossibleCallers(const std::vector<const Worker*>& workers, const Worker& actor, Resource& resource) {
  const auto awaits_signal = [](const PyThread* thread) {
    return !thread->stack.empty() &&
           (thread->stack[0].In("/asyncio/locks.py") || thread->stack[0].In("/asyncio/queues.py"));
  };
  if (std::ranges::none_of(actor.in_user_code, awaits_signal)) return;
  for (const Worker* worker : workers) {
    for (const PyThread* thread : worker->in_user_code) {
      if (worker != &actor && thread->view->ran && CallThatWaits(*thread) == nullptr) {
        resource.parties.push_back(thread->view->AsParty());
      }
    }
  }
}

// False if no worker is the actor of one of the tasks.
bool AddActors(const Readings& readings, const std::vector<const Worker*>& workers, const ThreadView& waiter,
               const std::set<std::string>& tasks, bool elsewhere, Resource& resource) {
  const Worker* idle = nullptr;
  resource.basis = "the actor's id in the object's";
  for (const Worker* worker : workers) {
    if (!IsActorOf(*worker, tasks)) continue;
    for (const auto& [tid, frames] : worker->calling_frames) resource.parties.push_back(ThreadOf(*worker, tid));
    std::ranges::copy(worker->coroutines, std::back_inserter(resource.parties));
    AddPossibleCallers(workers, *worker, resource);
    if (worker->coroutines.empty() && worker->calling_frames.empty()) idle = worker;
    if (worker->coroutines.empty() && !worker->calling_frames.empty()) {
      resource.what = "a call that is queued at a busy Ray actor";
      resource.advice = {"ray_actor_called_back"};
    }
  }
  resource.needs_all = false;
  resource.evidence = Evidence::kWeak;
  if (idle == nullptr || !resource.parties.empty()) return !resource.parties.empty();
  AddCoordinated(readings, workers, *idle, resource);
  if (resource.parties.empty()) AddAnyBusy(workers, waiter, resource);
  if (elsewhere) resource.parties.push_back({.kind = Party::Kind::kOutside, .note = "workers on other hosts"});
  if (resource.parties.empty()) resource.parties = {{Party::Kind::kProcess, idle->process->pid()}};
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
  std::set<std::string> tasks = AwaitedTasks(*python, call);
  const uint64_t token = Fingerprint(tasks);
  const bool all_read = tasks.erase("") == 0 && !tasks.empty();
  const bool timed = all && IsOneOf(objects.TypeName(python->frames().Local(call, "timeout")), {"int", "float"});
  SeenWait wait{.resource = {.key = absl::StrCat("ray:", view.tid()),
                             .kind = WaitKind::kRemoteCall,
                             .what = "the result of a Ray task",
                             .needs_all = all,
                             .evidence = Evidence::kStrong},
                .idle = view.library_thread,
                .timed = timed,
                .request = true,
                .until_changed = token};
  Resource& resource = wait.resource;
  const Cluster& cluster = FindCluster(job, *view.process);
  const std::vector<const Worker*> workers = WorkersOfCluster(readings, *view.process, cluster);
  if (!tasks.empty() && (AddRunning(workers, view, tasks, resource) ||
                         AddActors(readings, workers, view, tasks, cluster.elsewhere, resource))) {
    return wait;
  }
  // It may be waiting for a worker to start, or for the resources that another task holds.
  if (all_read && !cluster.elsewhere && !HasUnreadableProcess(readings, cluster)) {
    AddAnyBusy(workers, view, resource);
    resource.what = "a Ray task or actor that has not been scheduled";
    resource.basis = "the workers that are busy with other tasks";
    resource.advice = {"ray_work_unscheduled"};
    // So that a verdict waits for the look that has them.
    if (!cluster.complete) {
      resource.parties = {{.kind = Party::Kind::kOutside, .note = "a worker that is not watched yet"}};
    }
    return wait;
  }
  resource.parties = {{.kind = Party::Kind::kOutside}};
  wait.request = false;
  if (view.library_thread) return wait;
  job.AddGap({GapCode::kRemoteCallUnseen,
              absl::StrCat("pid ", view.process->pid(), " waits for a Ray task ",
                           all_read ? "that no worker in sight has" : "whose id cannot be read"),
              view.process->pid()});
  return wait;
}

}  // namespace

Runtime RayRuntime() { return {.waits = {{Layer::kFramework, WaitOf}}}; }

}  // namespace torchbpf
