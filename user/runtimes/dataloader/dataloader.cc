#include "runtimes/dataloader/dataloader.h"

#include <algorithm>

#include "runtimes/futex.h"
#include "runtimes/readings.h"

namespace torchbpf {
namespace {

using python::Interpreter;
using python::Interpreters;
using python::PyFrame;
using python::PyThread;

constexpr absl::string_view kLoader = "/torch/utils/data/dataloader.py";
constexpr absl::string_view kQueues = "/multiprocessing/queues.py";

const PyFrame* WorkerLoop(const Interpreters& pythons, const ProcessView& process) {
  Interpreter* python = pythons.Of(process);
  const PyThread* main = python != nullptr ? python->MainThread() : nullptr;
  return main != nullptr ? main->Find("/torch/utils/data/_utils/worker.py", {"_worker_loop"}) : nullptr;
}

// A worker that is asking for its next indices has handed over all that it owed.
bool IsIdle(const Interpreters& pythons, const ProcessView& worker) {
  const PyFrame* loop = WorkerLoop(pythons, worker);
  return loop != nullptr && loop != pythons.Of(worker)->MainThread()->stack.data() &&
         std::prev(loop)->Is(kQueues, {"get"});
}

// The batch is then on its way: in the thread that pins memory, or in the one that writes the worker's queue.
const ThreadView* Carrier(const Interpreters& pythons, Interpreter& loader, Address iterator,
                          const ProcessView& worker) {
  const Address pinner =
      loader.objects().Attribute(loader.objects().Attribute(iterator, "_pin_memory_thread"), "_ident");
  for (const auto& [tid, thread] : pythons.Of(worker)->threads()) {
    if (thread.Find(kQueues, {"_feed"}) != nullptr && thread.Find("/threading.py", {"wait"}) == nullptr) {
      return thread.view;
    }
  }
  return loader.process().ThreadByPthread(loader.objects().Unsigned(pinner).value_or(0));
}

// What the thread that writes the worker's queue has written.
uint64_t BytesHandedOver(const Interpreters& pythons, const ProcessView& worker) {
  uint64_t bytes = 0;
  if (const Interpreter* python = pythons.Of(worker)) {
    for (const auto& [tid, thread] : python->threads()) {
      bytes += thread.Find(kQueues, {"_feed"}) != nullptr ? thread.view->facts.io_bytes : 0;
    }
  }
  return bytes;
}

// Batches are numbered, and the loader notes which worker it gave each to.
std::optional<uint64_t> WorkerOwing(python::Objects& objects, Address iterator, uint64_t batch) {
  for (const auto& [number, task] : objects.DictItems(objects.Attribute(iterator, "_task_info"))) {
    const std::vector<Address> fields = objects.Elements(task);
    if (objects.Unsigned(number) == batch && !fields.empty()) return objects.Unsigned(fields[0]);
  }
  return std::nullopt;
}

SeenWait BatchWait(const Readings& readings, Interpreter& python, const PyThread& thread, Address iterator) {
  const Interpreters& pythons = readings.python;
  python::Objects& objects = python.objects();
  const uint64_t batch = objects.Unsigned(objects.Attribute(iterator, "_rcvd_idx")).value_or(0);
  // Persistent workers must all acknowledge the start of an epoch. Without order, any batch will do.
  const bool resuming = thread.Find(kLoader, {"_reset"}) != nullptr;
  const bool any_order = objects.Unsigned(objects.Attribute(iterator, "_in_order")) == 0U;
  const std::optional<uint64_t> owing = resuming || any_order ? std::nullopt : WorkerOwing(objects, iterator, batch);
  Resource resource{
      .key = "loader:" + KeyOf(python.process(), iterator),
      .kind = WaitKind::kLoaderBatch,
      .what = resuming ? "its DataLoader's workers to start the next epoch" : "the next batch of its DataLoader",
      .needs_all = !any_order,
      .evidence = Evidence::kStrong,
      .basis = "the loader's record of who was given which batch"};
  // The batch's number starts again with each epoch, so the worker's own progress counts too.
  uint64_t progress = Fingerprint(batch, any_order ? objects.Unsigned(objects.Attribute(iterator, "_send_idx")) : 0);
  const std::vector<Address> workers = objects.Elements(objects.Attribute(iterator, "_workers"));
  for (size_t number = 0; number < workers.size(); ++number) {
    const Address pid = objects.Attribute(objects.Attribute(workers[number], "_popen"), "pid");
    const ProcessView* worker = owing.value_or(number) == number
                                    ? readings.job.FindLocalProcess(python.process(), objects.Unsigned(pid).value_or(0))
                                    : nullptr;
    if (worker == nullptr || !worker->threads.contains(worker->pid()) || (!owing && IsIdle(pythons, *worker))) continue;
    const ThreadView* carrier = IsIdle(pythons, *worker) ? Carrier(pythons, python, iterator, *worker) : nullptr;
    if (carrier == nullptr && owing && IsIdle(pythons, *worker)) {
      resource.advice = {"batch_lost"};
    }
    resource.parties.push_back(carrier != nullptr ? carrier->AsParty() : worker->threads.at(worker->pid()).AsParty());
    progress = Fingerprint(progress, worker->pid(), BytesHandedOver(pythons, *worker));
  }
  return {.resource = std::move(resource),
          .timed = objects.TypeName(objects.Attribute(iterator, "_timeout")) != "int" ||
                   objects.Unsigned(objects.Attribute(iterator, "_timeout")) != 0U,
          .until_changed = progress};
}

std::optional<SeenWait> WaitOf(const Readings& readings, const ThreadView& view) {
  const Interpreters& pythons = readings.python;
  Interpreter* python = pythons.Of(*view.process);
  const PyThread* thread = python != nullptr ? python->ThreadOf(view) : nullptr;
  if (thread == nullptr) return std::nullopt;
  if (view.tid() == view.process->pid() && view.blocked() && IsIdle(pythons, *view.process)) {
    return SeenWait{.resource = {.key = absl::StrCat("indices:", view.tid()),
                                 .kind = WaitKind::kLoaderIndices,
                                 .what = "indices to load"},
                    .timed = true};
  }
  const PyFrame* fetch = thread->Find(HasRole{FrameRole::kAwaitsBatch});
  const auto own_code = [&](const PyFrame& frame) { return view.process->IsUserSource(frame.file); };
  const bool stopped = !view.blocked() && view.state() != ThreadState::kRunning;
  if (fetch == nullptr || stopped || std::any_of(thread->stack.data(), fetch, own_code)) return std::nullopt;
  return BatchWait(readings, *python, *thread, python->frames().Local(*fetch, "self"));
}

}  // namespace

ProcessRoles ReadLoaderWorkers(const JobView& job, const Interpreters& pythons) {
  ProcessRoles roles;
  for (const auto& [pid, process] : job.processes) {
    Role& role = process.State<Role>();  // A worker that has left its loop, or has died, was still a worker.
    if (const PyFrame* loop = role.kind.empty() ? WorkerLoop(pythons, process) : nullptr) {
      Interpreter& python = *pythons.Of(process);
      const std::optional<uint64_t> number = python.objects().Unsigned(python.frames().Local(*loop, "worker_id"));
      role = {ProcessRole::kDataLoaderWorker, RowOf(ProcessRole::kDataLoaderWorker).label};
      if (number) absl::StrAppend(&role.label, " ", *number);
    }
    roles[process] = role;
  }
  return roles;
}

Runtime DataLoaderRuntime() { return {.waits = {{Layer::kFramework, WaitOf}}}; }

}  // namespace torchbpf
