#include "runtimes/cpython/ended.h"

#include <algorithm>
#include <csignal>

#include "runtimes/cpython/crash.h"
#include "runtimes/cpython/reach.h"
#include "runtimes/owners.h"
#include "runtimes/readings.h"

namespace torchbpf::python {
namespace {

constexpr size_t kMaxEnded = 256;
constexpr size_t kMaxFailedPeers = 4;
constexpr Nanos kLogStaysFresh = 5 * kSecond;

struct Ended {
  std::optional<std::vector<EndedThread>> threads;
};

struct KnownChildren {
  std::map<int, std::map<int, EndedChild>> by_parent;
};

struct KnownCrashes {
  std::vector<ThreadCrash> crashes;
  uint64_t thread_set = 0;
  Nanos read_at = 0;
};

const std::vector<ThreadCrash>& Crashes(const JobView& job, Interpreter& python) {
  auto& known = python.process().State<KnownCrashes>();
  uint64_t threads = 1;
  for (const auto& [tid, thread] : python.process().threads) threads = Fingerprint(threads, tid);
  if (std::exchange(known.thread_set, threads) != threads || job.now - known.read_at > kLogStaysFresh) {
    known.crashes = CrashesInLog(python);
    known.read_at = job.now;
  }
  return known.crashes;
}

// An id in the process's namespace is of use to the reader only if that is ours too.
int OurId(const JobView& job, const ProcessView& process, int64_t local_id) {
  return process.leader.pid_namespace == job.host.own_pid_namespace ? static_cast<int>(local_id) : 0;
}

Party Raised(Party party, const std::string& error) {
  party.ending = {GoneReason::kRaised};
  party.note = absl::StrCat(DescribeEnding(party.ending), " ", error);
  return party;
}

Party HowItEnded(const JobView& job, Interpreter& python, const Items& attributes, int64_t native_id) {
  Objects& objects = python.objects();
  const ProcessView& process = python.process();
  // Thread.run drops the target however it ends, so a thread that still has one never got that far here.
  const bool cut_off =
      !objects.IsScalar(objects.ValueOf(attributes, "_target")) || native_id < process.leader.local_pid;
  Party party = process.forked() && cut_off
                    ? LeftByFork(process.parent_pid(), OurId(job, process, native_id))
                    : GoneParty(process.pid(), OurId(job, process, native_id), {GoneReason::kExited});
  party.name = objects.String(objects.ValueOf(attributes, "_name"));
  if (party.ending.reason == GoneReason::kLeftByFork) return party;
  const std::vector<ThreadCrash>& crashes = Crashes(job, python);
  const auto crash =
      std::find_if(crashes.rbegin(), crashes.rend(), [&](const ThreadCrash& one) { return one.thread == party.name; });
  return crash != crashes.rend() ? Raised(party, crash->error) : party;
}

std::map<int, EndedChild> FindEndedChildren(const Readings& readings, const ProcessView& parent) {
  const JobView& job = readings.job;
  std::map<int, EndedChild> ended;
  for (const auto& [pid, status] : DeadChildren(job, parent.pid())) {
    ended[pid] = {GoneParty(pid, 0, EndingOfStatus(status)), status != 0, job.FindProcess(pid) == nullptr};
  }
  Interpreter* python = readings.python.Of(parent);
  if (python == nullptr) return ended;
  Objects& objects = python->objects();
  for (const char* module : {"multiprocessing.process", "multiprocess.process"}) {
    for (const Address process : objects.WeakSetMembers(python->ModuleGlobal(module, "_dangling"))) {
      // A fork copies its parent's.
      if (objects.Signed(objects.Attribute(process, "_parent_pid")) != parent.leader.local_pid) continue;
      AddChildObject(job, *python, objects.Attribute(process, "_popen"), ended);
    }
  }
  return ended;
}

}  // namespace

void AddChildObject(const JobView& job, Interpreter& python, Address popen, std::map<int, EndedChild>& ended) {
  Objects& objects = python.objects();
  const Items attributes = objects.Attributes(popen);
  const std::optional<int64_t> code = objects.Signed(objects.ValueOf(attributes, "returncode"));
  const int pid = OurId(job, python.process(), objects.Signed(objects.ValueOf(attributes, "pid")).value_or(0));
  if (!code || *code < -NSIG || *code > 255) return;
  const Ending ending = *code < 0 ? Ending{GoneReason::kKilled, static_cast<int>(-*code)}
                                  : Ending{GoneReason::kExitedWithStatus, static_cast<int>(*code)};
  ended.try_emplace(pid, EndedChild{GoneParty(pid, 0, ending), *code != 0});
}

const std::vector<EndedThread>& EndedThreads(const JobView& job, Interpreter& python) {
  std::optional<std::vector<EndedThread>>& ended = python.Notes<Ended>().threads;
  if (ended) return *ended;
  ended.emplace();
  Objects& objects = python.objects();
  absl::flat_hash_set<std::string> names;
  for (const Address object : objects.WeakSetMembers(python.ModuleGlobal("threading", "_dangling"))) {
    const Items attributes = objects.Attributes(object);
    names.insert(objects.String(objects.ValueOf(attributes, "_name")));
    const std::optional<int64_t> native_id = objects.Signed(objects.ValueOf(attributes, "_native_id"));
    const bool stands_in = IsOneOf(objects.TypeName(object), {"_MainThread", "_DummyThread"});
    // One that was started since the threads were listed is still among the active ones.
    const auto active =
        python.ThreadObjects().find(objects.Unsigned(objects.ValueOf(attributes, "_ident")).value_or(0));
    if (!native_id || stands_in || (active != python.ThreadObjects().end() && active->second == object)) continue;
    if (ended->size() < kMaxEnded) ended->push_back({object, HowItEnded(job, python, attributes, *native_id)});
  }
  std::ranges::sort(*ended, {}, &EndedThread::party);
  for (const ThreadCrash& crash : Crashes(job, python)) {
    if (ended->size() >= kMaxEnded || !names.insert(crash.thread).second) continue;
    Party party = Raised(GoneParty(python.process().pid(), 0, {}), crash.error);
    party.name = crash.thread;
    ended->push_back({0, std::move(party)});
  }
  return *ended;
}

Party EndOfThreadObject(const JobView& job, Interpreter& python, Address thread) {
  const std::vector<EndedThread>& ended = EndedThreads(job, python);
  const auto found = std::ranges::find(ended, thread, &EndedThread::object);
  return found != ended.end() && thread != 0 ? found->party
                                             : GoneParty(python.process().pid(), 0, {GoneReason::kExited});
}

std::map<int, EndedChild> EndedChildren(const Readings& readings, const ProcessView& parent, const ThreadView* waiter) {
  const JobView& job = readings.job;
  const auto [known, is_new] = job.notes.Get<KnownChildren>().by_parent.try_emplace(parent.pid());
  if (is_new) known->second = FindEndedChildren(readings, parent);
  std::map<int, EndedChild> ended = known->second;
  Interpreter* python = readings.python.Of(parent);
  if (python == nullptr) return ended;
  if (const PyThread* thread = waiter != nullptr ? python->ThreadOf(*waiter) : nullptr) {
    for (const Address object : NearbyObjects(*python, *thread)) {
      if (python->objects().TypeName(object) == "Popen") AddChildObject(job, *python, object, ended);
    }
  }
  return ended;
}

void AddFailedPeers(const Readings& readings, const ProcessView& process, bool retries, std::vector<Party>& parties) {
  const size_t live = parties.size();
  for (const ProcessView* parent : {&process, readings.job.FindProcess(process.parent_pid())}) {
    if (parent == nullptr) continue;
    for (const auto& [pid, child] : EndedChildren(readings, *parent)) {
      const Ending& ending = child.party.ending;
      const bool killed = ending.reason == GoneReason::kKilled && ending.number != SIGTERM && ending.number != SIGINT;
      const bool counts = !retries || !child.noticed || (killed && live == 0);
      if (child.failed && counts && parties.size() < live + kMaxFailedPeers) parties.push_back(child.party);
    }
  }
}

}  // namespace torchbpf::python
