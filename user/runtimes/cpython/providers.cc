#include "runtimes/cpython/providers.h"

#include <algorithm>

#include "runtimes/cpython/ended.h"
#include "runtimes/cpython/reach.h"
#include "runtimes/cpython/reach_index.h"
#include "runtimes/futex.h"
#include "runtimes/lasting.h"
#include "runtimes/readings.h"

namespace torchbpf::python {
namespace {

constexpr size_t kMaxGone = 4;
constexpr size_t kFramesOfAWait = 6;
constexpr size_t kMaxCandidates = 256;

using Candidate = ReachIndex::Entry;

struct LocalIndex {
  std::optional<ReachIndex> index;
};

struct SharedIndexes {
  struct Tree {
    ReachIndex index;
    bool starting = false;  // A child that is still starting has not unpacked its arguments.
  };
  std::map<int, Tree> by_root;
};

Nanos StartOfWait(const JobView& job, const ThreadView& waiter) {
  return std::min(job.now - waiter.facts.asleep_ns, waiter.in_place_since);
}

// The objects in whose methods each thread is blocked, innermost first, by their keys.
struct Calls {
  absl::flat_hash_map<std::pair<int, ReachIndex::KeyOf>, std::vector<std::pair<uint64_t, const PyFrame*>>> by_thread;
};

// Whether the thread is itself inside a call on the object, other than one that would release the waiter.
bool WaitsToo(Interpreter& python, const PyThread& thread, ReachIndex::KeyOf key_of, uint64_t key,
              const Signal& signal) {
  // One that will time out may go on to do anything.
  if (signal.kind == WaitKind::kEvent && FutexCallOf(*thread.view).value_or(FutexCall{}).timed) return false;
  const auto [slot, is_new] = python.Notes<Calls>().by_thread.try_emplace({thread.view->tid(), key_of});
  for (size_t i = 0; is_new && thread.view->blocked() && i < std::min(thread.stack.size(), kFramesOfAWait); ++i) {
    const PyFrame& frame = thread.stack[i];
    if (!IsThreadPlumbing(frame) && !HasRole{FrameRole::kProcessPlumbing}(frame)) break;
    slot->second.emplace_back(key_of(python, python.frames().Local(frame, "self")), &frame);
  }
  for (const auto& [object, frame] : slot->second) {
    if (object != key) continue;
    // A consumer that waits for its next item has skipped its task_done(), so it is still the one to look at.
    if (signal.kind == WaitKind::kQueueJoin) return frame->function == "join";
    // And the producer that waits for it may have more to put.
    if (signal.kind == WaitKind::kQueueGet && frame->function == "join") return false;
    return signal.kind == WaitKind::kBarrier || std::ranges::count(signal.released_by, frame->function) == 0;
  }
  return false;
}

// The code around the call that runs a loop goes on only once that loop has stopped.
bool IdlesInLoopOf(const Readings& readings, const PyThread& thread, const ThreadView& task) {
  return task.runs_on == thread.view->tid() &&
         std::ranges::any_of(readings.event_loops.Of(*task.process).loops,
                             [&](const auto& loop) { return loop.second.thread == &thread && loop.second.idle; });
}

void SetBasis(const Signal& signal, Resource& resource) {
  resource.needs_all = false;
  resource.evidence = Evidence::kGuess;
  resource.basis = absl::StrCat("code that can reach it and call ", *signal.released_by.begin(), "()");
}

// How much speaks for an ended thread having been the provider.
enum class Link { kNone, kNearby, kCrashed, kDirect };

Link LinkOf(Interpreter& python, const PyThread& waiter, const Signal& signal, const EndedThread& thread) {
  Objects& objects = python.objects();
  bool refers_to_it = false;
  VisitFrom(objects, {thread.object}, [&](Address object) { refers_to_it = refers_to_it || object == signal.object; });
  if (refers_to_it) return Link::kDirect;
  const bool nearby = std::ranges::count(NearbyObjects(python, waiter), thread.object) > 0;
  if (thread.party.ending.reason == GoneReason::kLeftByFork) return nearby ? Link::kCrashed : Link::kNone;
  const bool crashed = thread.party.ending.reason == GoneReason::kRaised;
  // From 3.10 a default name ends with the target's: "Thread-1 (produce)".
  const std::string& name = thread.party.name;
  const size_t open = absl::EndsWith(name, ")") ? name.rfind('(') : std::string::npos;
  const Address target =
      open != std::string::npos ? python.ModuleGlobal("__main__", name.substr(open + 1, name.size() - open - 2)) : 0;
  if (objects.TypeName(target) == "function") {
    if (!ReachOfFunction(python, target).Mentions(signal.released_by)) return Link::kNone;
    return crashed ? Link::kDirect : Link::kNearby;
  }
  return crashed ? Link::kCrashed : nearby ? Link::kNearby : Link::kNone;
}

void AddEndedThreads(const JobView& job, Interpreter& python, const PyThread& waiter, const Signal& signal, bool timed,
                     Resource& resource) {
  // Beside live candidates, or for a loop that may be doing other things, only a death that was not meant to be counts.
  const bool needs_failure = timed || !resource.parties.empty();
  const Link least = !resource.parties.empty() ? Link::kDirect : timed ? Link::kCrashed : Link::kNearby;
  std::map<Link, std::vector<Party>> by_link;
  for (const EndedThread& thread : EndedThreads(job, python)) {
    if (needs_failure && thread.party.ending.reason == GoneReason::kExited) continue;
    const Link link = LinkOf(python, waiter, signal, thread);
    const bool unrelated =
        timed && link != Link::kDirect && std::ranges::count(NearbyObjects(python, waiter), thread.object) == 0;
    if (link >= least && !unrelated) by_link[link].push_back(thread.party);
  }
  if (by_link.empty()) return;
  auto& [link, gone] = *by_link.rbegin();
  gone.resize(std::min(gone.size(), kMaxGone));
  if (link > Link::kNearby && resource.parties.empty()) resource.evidence = Evidence::kWeak;
  resource.basis = "a thread that has ended, and no live one that could take its place";
  std::ranges::copy(gone, std::back_inserter(resource.parties));
}

// A stop event is set by a signal handler, and one that has no name is a way to sleep for ever.
bool WaitsToBeStopped(const JobView& job, Interpreter& python, const PyThread& waiter, const Signal& signal) {
  if (signal.kind != WaitKind::kEvent && signal.kind != WaitKind::kAwait) return false;
  const Reach& own = ReachOf(job, python, waiter, StartOfWait(job, *waiter.view));
  const bool named =
      own.objects.contains(signal.object) || std::ranges::count(NearbyObjects(python, waiter), signal.object) > 0;
  return !named || (own.Mentions({"SIGTERM", "SIGINT", "SIGUSR1", "SIGHUP", "KeyboardInterrupt"}) &&
                    own.Mentions(signal.released_by));
}

// An event that another thread's loop keeps testing is there to stop that loop.
bool TestsEvent(Interpreter& python, const PyThread& thread, const Signal& signal) {
  const auto caller = std::ranges::find_if_not(thread.stack, IsThreadPlumbing);
  if (signal.kind != WaitKind::kEvent || caller == thread.stack.end()) return false;
  const auto waits_on_it = [&](const PyFrame& frame) { return python.frames().Local(frame, "self") == signal.object; };
  return python.frames().Mentions(*caller, {"is_set"}) || std::any_of(thread.stack.begin(), caller, waits_on_it);
}

// The same in every process that has a copy of the object. Empty for any other object.
std::string SharedIdentity(Interpreter& python, Address object) {
  Objects& objects = python.objects();
  if (!ContainsAny(objects.TypeName(object),
                   {"Queue", "Event", "Barrier", "Condition", "Semaphore", "SemLock", "Proxy"})) {
    return "";
  }
  if (objects.Attribute(object, "_token") != 0) return "proxy:" + objects.String(objects.Attribute(object, "_id"));
  for (const char* part : {"_rlock", "_cond", "_lock", "_semlock"}) {
    if (const Address inner = objects.Attribute(object, part)) object = inner;
  }
  return objects.TypeName(object) == "_multiprocessing.SemLock" ? KeyOf(python.process(), objects.FirstField(object))
                                                                : "";
}

uint64_t SharedKeyOf(Interpreter& python, Address object) {
  const std::string identity = SharedIdentity(python, object);
  return identity.empty() ? 0 : Fingerprint(identity);
}

SharedIndexes::Tree& TreeOf(const Readings& readings, const ProcessView& own) {
  const JobView& job = readings.job;
  auto& trees = job.notes.Get<SharedIndexes>().by_root;
  const int root = job.RootOf(own.pid());
  if (const auto known = trees.find(root); known != trees.end()) return known->second;
  std::vector<Interpreter*> pythons;
  bool starting = false;
  for (const auto& [pid, process] : job.processes) {
    Interpreter* python = job.RootOf(pid) == root ? readings.python.Of(process) : nullptr;
    if (python == nullptr) continue;
    const PyThread* main = pythons.emplace_back(python)->MainThread();
    starting = starting || (main != nullptr && main->view->facts.asleep_ns < kLastingSleep &&
                            main->Find("/multiprocessing/spawn.py", {"prepare"}) != nullptr);
  }
  return trees.emplace(root, SharedIndexes::Tree{{pythons, SharedKeyOf}, starting}).first->second;
}

// Adds those that can release the waiter to `resource`. Returns all that can reach the object and do not wait for it.
std::vector<Candidate> Search(const JobView& job, ReachIndex& index, uint64_t key, ReachIndex::KeyOf key_of,
                              const PyThread& waiter, const Signal& signal,
                              const std::function<bool(const Candidate&)>& is_idle, Resource& resource) {
  const auto waits_too = [&](const Candidate& other) {
    return WaitsToo(*other.python, *other.thread, key_of, key, signal);
  };
  const auto is_out = [&](const Candidate& other) {
    return other.thread == &waiter || waits_too(other) || is_idle(other);
  };
  index.Prepare(job, StartOfWait(job, *waiter.view), Fingerprint(key, signal.kind), waits_too);
  std::vector<Candidate> candidates;
  absl::flat_hash_set<const PyThread*> able;
  const std::vector<Candidate>& reaching = index.Reaching(key);
  for (size_t i = 0; i < reaching.size() && candidates.size() < kMaxCandidates; ++i) {
    if (is_out(reaching[i])) continue;
    candidates.push_back(reaching[i]);
    if (!reaching[i].reach->Mentions(signal.released_by)) continue;
    able.insert(reaching[i].thread);
    resource.parties.push_back(reaching[i].thread->view->AsParty());
  }
  std::ranges::sort(resource.parties);
  // Any of the rest may be able to go on.
  if (candidates.size() == kMaxCandidates) resource.parties.push_back({.kind = Party::Kind::kOutside});
  resource.searched = resource.searched && std::ranges::all_of(index.incomplete(), [&](const Candidate& other) {
                        return able.contains(other.thread) || is_out(other);
                      });
  return candidates;
}

}  // namespace

bool IsWorthSearching(const JobView& job, const ThreadView& waiter) {
  return (!waiter.library_thread || IsRelay(job, waiter)) && (SleepLasts(waiter) || StaysInPlace(job, waiter));
}

void FindProviders(const Readings& readings, Interpreter& python, const PyThread& waiter, const Signal& signal,
                   bool timed, Resource& resource) {
  const JobView& job = readings.job;
  SetBasis(signal, resource);
  resource.searched = true;
  const ReachIndex::KeyOf by_address = [](Interpreter& /*python*/, Address object) { return object; };
  std::optional<ReachIndex>& index = python.Notes<LocalIndex>().index;
  if (!index) index.emplace(std::vector{&python}, by_address);
  const auto is_idle = [&](const Candidate& other) { return IdlesInLoopOf(readings, *other.thread, *waiter.view); };
  const bool stops_a_loop =
      std::ranges::any_of(Search(job, *index, signal.object, by_address, waiter, signal, is_idle, resource),
                          [&](const Candidate& other) { return TestsEvent(python, *other.thread, signal); });
  if (stops_a_loop || WaitsToBeStopped(job, python, waiter, signal)) {
    resource.parties.push_back({.kind = Party::Kind::kOutside});
    return;
  }
  AddEndedThreads(job, python, waiter, signal, timed, resource);
}

void FindSharedProviders(const Readings& readings, Interpreter& python, const PyThread& waiter, const Signal& signal,
                         bool timed, Resource& resource) {
  const JobView& job = readings.job;
  const uint64_t key = SharedKeyOf(python, signal.object);
  if (key == 0) return;
  SetBasis(signal, resource);
  const ProcessView& own = python.process();
  // The maker of the object may be a parent that is not watched.
  resource.searched = job.FindProcess(own.parent_pid()) != nullptr || python.MainThread() == nullptr ||
                      python.MainThread()->Find(StartsProcess) == nullptr;
  SharedIndexes::Tree& tree = TreeOf(readings, own);
  resource.searched = resource.searched && !tree.starting;
  Search(
      job, tree.index, key, SharedKeyOf, waiter, signal, [](const Candidate& /*other*/) { return false; }, resource);
  if (!resource.searched || WaitsToBeStopped(job, python, waiter, signal)) {
    resource.parties.push_back({.kind = Party::Kind::kOutside});
    return;
  }
  AddFailedPeers(readings, own, /*retries=*/timed, resource.parties);
}

}  // namespace torchbpf::python
