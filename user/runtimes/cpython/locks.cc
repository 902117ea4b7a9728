#include "runtimes/cpython/locks.h"

#include <pthread.h>

#include <algorithm>

#include "runtimes/cpython/holders.h"
#include "runtimes/futex.h"
#include "runtimes/owners.h"
#include "runtimes/readings.h"

namespace torchbpf::python {
namespace {

constexpr absl::string_view kImportlib = "importlib._bootstrap>";

struct PlainLocks {
  std::map<Address, Resource> resources;
};

void SetOwner(const JobView& job, const ProcessView& process, Address ident, Resource& resource) {
  if (const std::optional<Party> owner = OwnerByPthread(job, process, ident)) {
    resource.parties = {*owner};
    resource.basis = "the lock's owner field";
  }
}

// A fork copies a lock as it is, and keeps none of the other threads. The parent's copy has the same address.
void SetInheritedOwner(const Readings& readings, Interpreter& python, Address lock, Resource& resource) {
  const std::vector<const ProcessView*> ancestors = readings.job.ForkAncestorsOf(python.process());
  Interpreter* parent = ancestors.empty() ? nullptr : readings.python.Of(*ancestors[0]);
  if (parent == nullptr || parent->objects().TypeName(lock) != "_thread.lock") return;
  // A thread that the child has started may have taken it by a bare acquire.
  const auto own_code = [](const auto& entry) { return !entry.second.view->library_thread; };
  if (std::ranges::count_if(python.threads(), own_code) > 1) return;
  const std::vector<Party> holders = ThreadsInsideWith(*parent, lock);
  resource.parties = {LeftByFork(ancestors[0]->pid(), holders.size() == 1 ? holders[0].tid : 0)};
  resource.evidence = Evidence::kWeak;
  resource.basis = "a lock copied from the parent, which no thread of the child holds";
}

// The first threads that a forked child starts get the stacks, and so the idents, of those that the fork left behind.
// Such a thread is the owner only if its frames bear that out.
void DoubtReusedIdent(const Readings& readings, Interpreter& python, Address lock, Address ident, Resource& resource) {
  const ThreadView* named = python.process().ThreadByPthread(ident);
  if (named == nullptr || named->tid() == python.process().pid()) return;
  const std::optional<Party> earlier = ThreadBeforeFork(readings.job, python.process(), ident);
  if (!earlier || std::ranges::count(ThreadsInsideWith(python, lock), named->AsParty()) > 0) return;
  const auto others = [&](const PyThread& thread) { return thread.view != named; };
  if (!ThreadsThatUse(python, lock, {"acquire"}, others).empty()) return;
  resource.parties = {*earlier};
  resource.evidence = Evidence::kWeak;
}

// A Lock records no owner, so it is sought in the frames.
Resource PlainLock(const Readings& readings, Interpreter& python, const PyThread& thread, Address lock) {
  Resource resource{.key = KeyOf(python.process(), lock),
                    .kind = WaitKind::kLock,
                    .what = "Lock" + NameInCode(python, thread, lock),
                    .needs_all = false,
                    .parties = ThreadsInsideWith(python, lock),
                    .evidence = Evidence::kStrong,
                    .basis = "the `with` block on its stack"};
  NoteWhereTaken(python, lock, resource);
  if (resource.parties.size() == 1) return resource;
  resource.evidence = Evidence::kWeak;
  if (!resource.parties.empty()) return resource;
  resource.basis = "code on its stack that can acquire this lock";
  const auto awaits_it = [&](const PyThread& other) { return AwaitedBy(python, other).object == lock; };
  resource.parties = ThreadsThatUse(python, lock, {"acquire", "acquire_lock", "enter_context", "release"}, awaits_it);
  if (!resource.parties.empty() || BlameUnreleasedAcquire(python, lock, awaits_it, resource)) return resource;
  resource.advice = {"lock_not_released"};
  SetInheritedOwner(readings, python, lock, resource);
  if (!resource.parties.empty()) resource.advice = {};
  return resource;
}

}  // namespace

std::optional<SeenWait> GilWait(const Readings& readings, Interpreter& python, const ThreadView& thread) {
  const std::optional<FutexCall> call = FutexCallOf(thread, /*or_queued=*/true);
  const Layout& layout = python.layout();
  Memory& memory = python.memory();
  for (const Address gil : python.gils()) {
    if (!call || call->address - (gil + layout.gil_condition) >= sizeof(pthread_cond_t)) continue;
    const uint64_t switches = memory.Follow(gil, layout.gil_switches);
    // The waiter wakes every 5 ms, but it cannot have had the GIL unless the count of switches has moved.
    SeenWait wait{.resource = {.key = KeyOf(python.process(), gil), .kind = WaitKind::kGil, .what = "the GIL"},
                  .until_changed = switches,
                  .handover_token = switches};
    const Address holder = memory.Follow(memory.Follow(gil, layout.gil_holder), layout.thread_ident);
    if (memory.Read<int32_t>(gil + layout.gil_locked) == 1) {
      SetOwner(readings.job, python.process(), holder, wait.resource);
    }
    return wait;
  }
  return std::nullopt;
}

std::optional<SeenWait> ImportWait(const Readings& readings, Interpreter& python, const PyThread& thread) {
  const Awaited& awaited = AwaitedBy(python, thread);
  Objects& objects = python.objects();
  Memory& memory = python.memory();
  Resource resource{.key = KeyOf(python.process(), awaited.primitive), .kind = WaitKind::kImportLock};
  const bool in_importlib = !thread.stack.empty() && absl::EndsWith(thread.stack[0].file, kImportlib);
  if (in_importlib && thread.stack[0].function == "acquire" && awaited.kind == Awaited::Kind::kLock) {
    const Address lock = python.frames().Local(thread.stack[0], "self");
    resource.what = absl::StrCat("the import of '", objects.String(objects.Attribute(lock, "name")), "' to finish");
    SetOwner(readings.job, python.process(), objects.Unsigned(objects.Attribute(lock, "owner")).value_or(0), resource);
    return LockWait(readings.job, *thread.view, std::move(resource));
  }
  if (awaited.kind != Awaited::Kind::kUnknown && awaited.kind != Awaited::Kind::kMutex) return std::nullopt;
  resource.what = "the global import lock";
  const Address lock = python.import_lock();
  if (lock != 0 && (awaited.primitive == lock || awaited.primitive == memory.Follow(lock))) {
    SetOwner(readings.job, python.process(), memory.Follow(lock, 8), resource);
  } else if (lock == 0 && in_importlib) {  // Before 3.12 the owner is in a variable that has no symbol.
    resource.parties = ThreadsInsideWithOfType(python, "_ImportLockContext");
    resource.evidence = Evidence::kStrong;
    resource.basis = "the `with` block on its stack";
  } else {
    return std::nullopt;
  }
  return LockWait(readings.job, *thread.view, std::move(resource));
}

std::optional<SeenWait> ThreadLockWait(const Readings& readings, Interpreter& python, const PyThread& thread) {
  const Awaited& awaited = AwaitedBy(python, thread);
  if (awaited.kind == Awaited::Kind::kLock) {
    const auto [slot, is_new] = python.Notes<PlainLocks>().resources.try_emplace(awaited.object);
    if (is_new) slot->second = PlainLock(readings, python, thread, awaited.object);
    return LockWait(readings.job, *thread.view, slot->second);
  }
  if (awaited.owner_field == 0) return std::nullopt;
  const bool is_file = awaited.kind == Awaited::Kind::kBufferedFile;
  Resource resource{
      .key = KeyOf(python.process(), awaited.object),
      .kind = is_file ? WaitKind::kFileBufferLock : WaitKind::kRlock,
      .what = is_file ? "the lock of a buffered file" : "RLock" + NameInCode(python, thread, awaited.object)};
  const Address ident = python.memory().Follow(awaited.owner_field);
  SetOwner(readings.job, python.process(), ident, resource);
  if (!is_file) DoubtReusedIdent(readings, python, awaited.object, ident, resource);
  if (!is_file) NoteWhereTaken(python, awaited.object, resource);
  return LockWait(readings.job, *thread.view, std::move(resource));
}

}  // namespace torchbpf::python
