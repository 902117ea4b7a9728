#include "runtimes/cpython/providers.h"

#include <algorithm>

#include "runtimes/cpython/ended.h"
#include "runtimes/cpython/reach.h"
#include "runtimes/futex.h"
#include "runtimes/readings.h"

namespace torchbpf::python {
namespace {

constexpr Nanos kLastingSleep = 50 * kMillisecond;
constexpr Nanos kLastingLoop = 500 * kMillisecond;
constexpr size_t kMaxGone = 4;
constexpr size_t kFramesOfAWait = 6;

Nanos StartOfWait(const JobView& job, const ThreadView& waiter) {
  return std::min(job.now - waiter.facts.asleep_ns, waiter.in_place_since);
}

// Whether the thread is itself inside a call on the object, other than one that would release the waiter.
bool WaitsToo(Interpreter& python, const PyThread& thread, const std::function<bool(Address)>& is_object,
              const Signal& signal) {
  // One that will time out may go on to do anything.
  if (FutexCallOf(*thread.view).value_or(FutexCall{}).timed && signal.kind == WaitKind::kEvent) return false;
  for (size_t i = 0; thread.view->blocked() && i < std::min(thread.stack.size(), kFramesOfAWait); ++i) {
    const PyFrame& frame = thread.stack[i];
    if (!IsThreadPlumbing(frame) && !absl::StrContains(frame.file, "/multiprocess")) break;
    const bool releases = signal.kind != WaitKind::kBarrier && IsOneOf(frame.function, signal.released_by);
    if (is_object(python.frames().Local(frame, "self"))) return !releases;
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

}  // namespace

bool IsWorthSearching(const JobView& job, const ThreadView& waiter) {
  return !waiter.library_thread &&
         (!waiter.ran || waiter.facts.asleep_ns >= kLastingSleep || job.now - waiter.in_place_since >= kLastingLoop);
}

void FindProviders(const Readings& readings, Interpreter& python, const PyThread& waiter, const Signal& signal,
                   bool timed, Resource& resource) {
  const JobView& job = readings.job;
  SetBasis(signal, resource);
  resource.searched = true;
  const auto is_object = [&](Address object) { return object == signal.object; };
  bool stops_a_loop = false;
  for (const auto& [tid, thread] : python.threads()) {
    if (&thread == &waiter || WaitsToo(python, thread, is_object, signal)) continue;
    if (IdlesInLoopOf(readings, thread, *waiter.view)) continue;
    const Reach& reach = ReachOf(job, python, thread, StartOfWait(job, *waiter.view));
    const bool able = reach.objects.contains(signal.object) && reach.Mentions(signal.released_by);
    if (able) resource.parties.push_back(thread.view->AsParty());
    resource.searched = resource.searched && (able || reach.complete);
    stops_a_loop = stops_a_loop || (reach.objects.contains(signal.object) && TestsEvent(python, thread, signal));
  }
  if (stops_a_loop || WaitsToBeStopped(job, python, waiter, signal)) {
    resource.parties.push_back({.kind = Party::Kind::kOutside});
    return;
  }
  AddEndedThreads(job, python, waiter, signal, timed, resource);
}

void FindSharedProviders(const Readings& readings, Interpreter& python, const PyThread& waiter, const Signal& signal,
                         bool timed, Resource& resource) {
  const JobView& job = readings.job;
  const std::string identity = SharedIdentity(python, signal.object);
  if (identity.empty()) return;
  SetBasis(signal, resource);
  const ProcessView& own = python.process();
  // The maker of the object may be a parent that is not watched.
  resource.searched = job.FindProcess(own.parent_pid()) != nullptr || python.MainThread() == nullptr ||
                      python.MainThread()->Find("/multiprocessing/process.py", {"_bootstrap"}) == nullptr;
  for (const auto& [pid, process] : job.processes) {
    Interpreter* other = job.RootOf(pid) == job.RootOf(own.pid()) ? readings.python.Of(process) : nullptr;
    if (other == nullptr) continue;
    const auto is_copy = [&](Address object) { return SharedIdentity(*other, object) == identity; };
    for (const auto& [tid, thread] : other->threads()) {
      if (&thread == &waiter || WaitsToo(*other, thread, is_copy, signal)) continue;
      const Reach& reach = ReachOf(job, *other, thread, StartOfWait(job, *waiter.view));
      const bool able = reach.Mentions(signal.released_by) && std::ranges::any_of(reach.objects, is_copy);
      if (able) resource.parties.push_back(thread.view->AsParty());
      // A child that is still starting has not unpacked its arguments.
      const bool starting = tid == pid && thread.view->facts.asleep_ns < kLastingSleep &&
                            thread.Find("/multiprocessing/spawn.py", {"prepare"}) != nullptr;
      resource.searched = resource.searched && (able || reach.complete) && !starting;
    }
  }
  if (!resource.searched || WaitsToBeStopped(job, python, waiter, signal)) {
    resource.parties.push_back({.kind = Party::Kind::kOutside});
    return;
  }
  const size_t live = resource.parties.size();
  for (const ProcessView* parent : {&own, job.FindProcess(own.parent_pid())}) {
    for (const auto& [pid, child] :
         parent != nullptr ? EndedChildren(readings, *parent) : std::map<int, EndedChild>()) {
      if (child.failed && !(timed && child.noticed) && resource.parties.size() < live + kMaxGone) {
        resource.parties.push_back(child.party);
      }
    }
  }
}

}  // namespace torchbpf::python
