#include "runtimes/cpython/semlocks.h"

#include <algorithm>

#include "runtimes/cpython/awaited.h"
#include "runtimes/cpython/holders.h"
#include "runtimes/cpython/library_rules.h"
#include "runtimes/cpython/providers.h"
#include "runtimes/cpython/reach.h"
#include "runtimes/futex.h"
#include "runtimes/lasting.h"
#include "runtimes/owners.h"
#include "runtimes/readings.h"
#include "target/other_processes.h"

namespace torchbpf::python {
namespace {

constexpr absl::string_view kSemLockType = "_multiprocessing.SemLock";
constexpr size_t kScanLimit = 512 << 20;
constexpr size_t kMaxRemembered = 1024;

// The body of a SemLock object.
struct SemLock {
  Address handle;
  Address last_ident;
  int32_t count;
  int32_t maximum;
};

// Where a process's copies of a semaphore were found, by the semaphore's key. Scanning for them is done once.
struct KnownCopies {
  std::map<std::string, std::vector<Address>> by_key;
};

// Where `process` has mapped the semaphore that `mapping` holds in the waiter's process.
std::vector<Address> HandlesIn(const ProcessView& process, const Mapping& mapping) {
  std::vector<Address> handles;
  for (const Mapping& other : process.space->mappings()) {
    if (other.shared && other.inode == mapping.inode && other.device == mapping.device) handles.push_back(other.start);
  }
  return handles;
}

// Tries the cheap places first: the waiter's address, which a fork preserves, and what the threads' frames can reach.
std::vector<Address> CopiesIn(Interpreter& python, const std::vector<Address>& handles, Address waiters_copy,
                              const std::string& key, bool may_scan) {
  const auto is_copy = [&](Address object) {
    return python.objects().TypeName(object) == kSemLockType &&
           std::ranges::count(handles, python.objects().FirstField(object)) > 0;
  };
  if (is_copy(waiters_copy)) return {waiters_copy};
  auto& known = python.process().State<KnownCopies>().by_key;
  if (const auto found = known.find(key); found != known.end() && std::ranges::all_of(found->second, is_copy)) {
    return found->second;
  }

  std::set<Address> copies;
  for (const auto& [tid, thread] : python.threads()) {
    for (size_t i = 0; i < thread.stack.size() && copies.empty(); ++i) {
      VisitReachable(python, thread.stack[i], [&](Address object) {
        if (is_copy(object)) copies.insert(object);
      });
    }
  }
  if (copies.empty() && !may_scan) return {};
  if (copies.empty()) {
    for (const Address field : python.process().target->ScanHeap(
             python.process().live_tid(), python.process().space->mappings(), handles, kScanLimit)) {
      if (is_copy(field - python.layout().body)) copies.insert(field - python.layout().body);
    }
  }
  if (known.size() > kMaxRemembered) known.clear();
  return known[key] = {copies.begin(), copies.end()};
}

// The holder took its record with it. It can be named if just one relative of the waiter has died.
Party DeadHolder(const JobView& job, const ProcessView& waiter) {
  std::map<int, int> dead = DeadChildren(job, waiter.pid());
  dead.merge(DeadChildren(job, waiter.parent_pid()));
  std::erase_if(dead, [](const auto& process) { return process.second == 0; });
  if (dead.size() != 1) return GoneParty(0, 0, {GoneReason::kProbablyDied});
  return GoneParty(dead.begin()->first, 0, EndingOfStatus(dead.begin()->second));
}

void FindHolders(const Readings& readings, const PyThread& waiter, const Awaited& awaited, Resource& resource) {
  const ProcessView& own = *waiter.view->process;
  const Mapping* mapping = own.space->MappingAt(awaited.primitive);
  if (mapping == nullptr || !mapping->shared) return;
  const bool lasting = waiter.view->facts.asleep_ns >= kLastingLoop;
  bool all_seen = true;
  for (auto& [pid, process] : readings.job.processes) {
    if (process.zombie()) continue;
    const std::vector<Address> handles = process.readable() ? HandlesIn(process, *mapping) : std::vector<Address>();
    if (process.readable() && handles.empty()) continue;
    Interpreter* python = readings.python.Of(process);
    const std::vector<Address> copies =
        python != nullptr ? CopiesIn(*python, handles, awaited.object, resource.key, lasting) : std::vector<Address>();
    all_seen = all_seen && !copies.empty();
    for (const Address copy : copies) {
      const std::optional<SemLock> lock = python->memory().Read<SemLock>(copy + python->layout().body);
      if (!lock || lock->count <= 0) continue;
      if (const std::optional<Party> holder = OwnerByPthread(readings.job, process, lock->last_ident)) {
        resource.parties.push_back(*holder);
      }
    }
  }
  resource.basis = "the owner field in the holder's process";
  if (resource.parties.size() > 1) resource.evidence = Evidence::kWeak;
  // If the process that made the semaphore is not watched, it or its other children may be the holder.
  const std::optional<TaskStatus> parent = StatusOf(readings.job.target, own.parent_pid());
  if (parent && readings.job.FindProcess(parent->pid) == nullptr) {
    const std::vector<Mapping> mappings = MappingsOf(readings.job.target, parent->pid);
    all_seen = all_seen && std::ranges::count(mappings, mapping->inode, &Mapping::inode) == 0;
  }
  if (!resource.parties.empty() || !all_seen) return;
  resource.parties = {DeadHolder(readings.job, own)};
  resource.evidence = Evidence::kWeak;
  resource.basis = "no live process records holding it";
  resource.advice = {"process_lock_holder_killed"};
}

SeenWait SharedSignalWait(const Readings& readings, Interpreter& python, const PyThread& thread, const Signal& signal,
                          const std::string& key) {
  const ThreadView& view = *thread.view;
  SeenWait wait = FutexWait(readings.job, view, {.key = key, .kind = signal.kind, .what = signal.what});
  wait.idle = view.library_thread;
  if (wait.timed && !view.library_thread) MakePoll(view, view.facts.futex.satisfied, wait);
  if (IsWorthSearching(readings.job, view)) {
    FindSharedProviders(readings, python, thread, signal, wait.timed, wait.resource);
  }
  return wait;
}

// By the semaphore, the waiter's parent and whether the wait has lasted. Siblings come to the same answer.
struct Holders {
  std::map<std::tuple<std::string, int, bool>, Resource> of_lock;
};

}  // namespace

std::optional<SeenWait> SemLockWait(const Readings& readings, Interpreter& python, const PyThread& thread) {
  const Awaited& awaited = AwaitedBy(python, thread);
  if (awaited.kind != Awaited::Kind::kSemLock) return std::nullopt;
  const std::string key = KeyOf(python.process(), awaited.primitive);
  const PyFrame* queue_call = thread.Find("/multiprocessing/queues.py", {"get", "put", "_feed"});
  const Address queue = queue_call != nullptr ? python.frames().Local(*queue_call, "self") : 0;
  Objects& objects = python.objects();
  // A queue of size 1 counts its room with a semaphore that looks just like a lock.
  const bool counts_room = objects.Attribute(objects.Attribute(queue, "_sem"), "_semlock") == awaited.object;
  if (counts_room ||
      python.memory().Read<SemLock>(awaited.object + python.layout().body).value_or(SemLock{}).maximum != 1) {
    const Signal signal = counts_room
                              ? Signal{queue, WaitKind::kQueuePut, "room in a multiprocessing.Queue", kGetMethods}
                              : SignalOnStack(python, thread, /*shared=*/true)
                                    .value_or(Signal{awaited.object, WaitKind::kSemaphore,
                                                     "a multiprocessing.Semaphore", kReleaseMethods});
    return SharedSignalWait(readings, python, thread, signal, key);
  }
  const auto [slot, is_new] = readings.job.notes.Get<Holders>().of_lock.try_emplace(
      {key, python.process().parent_pid(), thread.view->facts.asleep_ns >= kLastingLoop});
  Resource& resource = slot->second;
  if (is_new) {
    resource = {.key = key,
                .kind = WaitKind::kProcessLock,
                .what = queue_call != nullptr ? "the lock of a multiprocessing queue"
                                              : "multiprocessing.Lock" + NameInCode(python, thread, awaited.object),
                .needs_all = false};
    FindHolders(readings, thread, awaited, resource);
  }
  // The reader at the head of a queue holds its lock for as long as the queue is empty.
  const bool reads_queue = queue_call != nullptr && queue_call->function == "get";
  SeenWait wait = (reads_queue ? FutexWait : LockWait)(readings.job, *thread.view, resource);
  wait.idle = reads_queue;
  return wait;
}

}  // namespace torchbpf::python
