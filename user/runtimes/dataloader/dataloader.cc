#include "runtimes/dataloader/dataloader.h"

#include <algorithm>

#include "process/user_code.h"
#include "runtimes/cpython/locks.h"
#include "runtimes/futex.h"

namespace torchbpf {
namespace {

using python::Interpreter;
using python::PyFrame;
using python::PyThread;

constexpr absl::string_view kLoader = "/torch/utils/data/dataloader.py";
constexpr absl::string_view kQueues = "/multiprocessing/queues.py";

const PyFrame* WorkerLoop(ProcessView& process) {
  Interpreter* python = Interpreter::Of(process);
  const PyThread* main = python != nullptr ? python->MainThread() : nullptr;
  return main != nullptr ? main->Find("/torch/utils/data/_utils/worker.py", {"_worker_loop"}) : nullptr;
}

// A worker that is asking for its next indices has handed over all that it owed.
bool IsIdle(ProcessView& worker) {
  const PyFrame* loop = WorkerLoop(worker);
  return loop != nullptr && loop != Interpreter::Of(worker)->MainThread()->stack.data() &&
         std::prev(loop)->Is(kQueues, {"get"});
}

// The batch is then on its way: in the thread that pins memory, or in the one that writes the worker's queue.
const ThreadView* Courier(Interpreter& loader, Address iterator, ProcessView& worker) {
  const Address pinner =
      loader.objects().Attribute(loader.objects().Attribute(iterator, "_pin_memory_thread"), "_ident");
  for (const auto& [tid, thread] : Interpreter::Of(worker)->threads()) {
    if (thread.Find(kQueues, {"_feed"}) != nullptr && thread.Find("/threading.py", {"wait"}) == nullptr) {
      return thread.view;
    }
  }
  return loader.process().ThreadByPthread(loader.objects().Unsigned(pinner).value_or(0));
}

// What the thread that writes the worker's queue has written.
uint64_t BytesHandedOver(ProcessView& worker) {
  uint64_t bytes = 0;
  if (const Interpreter* python = Interpreter::Of(worker)) {
    for (const auto& [tid, thread] : python->threads()) {
      bytes += thread.Find(kQueues, {"_feed"}) != nullptr ? thread.view->record.io_bytes : 0;
    }
  }
  return bytes;
}

class DataLoader : public Runtime {
 public:
  void Connect(Scene& scene) override {
    for (auto& [pid, process] : scene.processes) {
      const PyFrame* loop = process.role.empty() ? WorkerLoop(process) : nullptr;
      if (loop == nullptr) continue;
      Interpreter& python = *Interpreter::Of(process);
      const std::optional<uint64_t> number = python.objects().Unsigned(python.frames().Local(*loop, "worker_id"));
      process.role = number ? absl::StrCat("DataLoader worker ", *number) : "DataLoader worker";
    }
  }

  std::optional<SeenWait> WaitOf(Scene& scene, ThreadView& view) override {
    Interpreter* python = Interpreter::Of(*view.process);
    const PyThread* thread = python != nullptr ? python->ThreadOf(view) : nullptr;
    if (thread == nullptr || python::GilWait(scene, *python, view)) return std::nullopt;
    if (view.tid() == view.process->pid() && view.blocked() && IsIdle(*view.process)) {
      return SeenWait{.resource = {.key = absl::StrCat("indices:", view.tid()),
                                   .kind = "loader_indices",
                                   .what = "indices to load"},
                      .timed = true,
                      .idle = true};
    }
    const PyFrame* fetch = thread->Find(kLoader, {"_get_data"});
    const auto own_code = [](const PyFrame& frame) { return IsUserSource(frame.file); };
    const bool stopped = !view.blocked() && view.state() != ThreadState::kRunning;
    if (fetch == nullptr || stopped || std::any_of(thread->stack.data(), fetch, own_code)) return std::nullopt;
    return BatchWait(scene, *python, *thread, python->frames().Local(*fetch, "self"));
  }

 private:
  // Batches are numbered, and the loader notes which worker it gave each to.
  static std::optional<uint64_t> WorkerOwing(python::Objects& objects, Address iterator, uint64_t batch) {
    for (const auto& [number, task] : objects.DictItems(objects.Attribute(iterator, "_task_info"))) {
      const std::vector<Address> fields = objects.Elements(task);
      if (objects.Unsigned(number) == batch && !fields.empty()) return objects.Unsigned(fields[0]);
    }
    return std::nullopt;
  }

  static SeenWait BatchWait(Scene& scene, Interpreter& python, const PyThread& thread, Address iterator) {
    python::Objects& objects = python.objects();
    const uint64_t batch = objects.Unsigned(objects.Attribute(iterator, "_rcvd_idx")).value_or(0);
    // Persistent workers must all acknowledge the start of an epoch. Without order, any batch will do.
    const bool resuming = thread.Find(kLoader, {"_reset"}) != nullptr;
    const bool any_order = objects.Unsigned(objects.Attribute(iterator, "_in_order")) == 0U;
    const std::optional<uint64_t> owing = resuming || any_order ? std::nullopt : WorkerOwing(objects, iterator, batch);
    Resource resource{
        .key = "loader:" + KeyOf(python.process(), iterator),
        .kind = "loader_batch",
        .what = resuming ? "its DataLoader's workers to start the next epoch" : "the next batch of its DataLoader",
        .needs_all = !any_order,
        .evidence = Evidence::kStrong,
        .basis = "the loader's record of who was given which batch"};
    // The batch's number starts again with each epoch, so the worker's own progress counts too.
    uint64_t progress = Fingerprint(batch, any_order ? objects.Unsigned(objects.Attribute(iterator, "_send_idx")) : 0);
    const std::vector<Address> workers = objects.Elements(objects.Attribute(iterator, "_workers"));
    for (size_t number = 0; number < workers.size(); ++number) {
      const Address pid = objects.Attribute(objects.Attribute(workers[number], "_popen"), "pid");
      ProcessView* worker = owing.value_or(number) == number
                                ? scene.FindLocalProcess(python.process(), objects.Unsigned(pid).value_or(0))
                                : nullptr;
      if (worker == nullptr || !worker->threads.contains(worker->pid()) || (!owing && IsIdle(*worker))) continue;
      const ThreadView* courier = IsIdle(*worker) ? Courier(python, iterator, *worker) : nullptr;
      resource.parties.push_back(courier != nullptr ? courier->AsParty() : worker->threads.at(worker->pid()).AsParty());
      progress = Fingerprint(progress, worker->pid(), BytesHandedOver(*worker));
    }
    return {.resource = std::move(resource),
            .must_end = true,
            .timed = objects.TypeName(objects.Attribute(iterator, "_timeout")) != "int" ||
                     objects.Unsigned(objects.Attribute(iterator, "_timeout")) != 0U,
            .until_changed = progress};
  }
};

}  // namespace

std::unique_ptr<Runtime> MakeDataLoader() { return std::make_unique<DataLoader>(); }

}  // namespace torchbpf
