#include "capture/python_states.h"

#include <algorithm>
#include <limits>

#include "absl/container/flat_hash_set.h"
#include "runtimes/c10d/reducer.h"
#include "runtimes/cpython/state_reader.h"
#include "snapshot/unseen.h"

namespace torchbpf {
namespace {

using python::Detail;

constexpr size_t kMaxReadInAProcess = 32;
constexpr Nanos kLeastTimeBetweenReadings = 2 * kSecond;
constexpr Nanos kShortStandstill = 5 * kSecond;
constexpr Nanos kTimeToEarnAReading = 30 * kSecond;
constexpr int kReadingsSavedUp = 8;

struct Reading {
  uint64_t situation = 0;
  Nanos first_ns = 0;  // When it was first read in that situation, and when last.
  Nanos last_ns = 0;
  python::PythonState state;
  bool unreduced = false;
};

// A healthy job may wait for a second or two in every step, and to read a rank takes milliseconds.
class Allowance {
 public:
  bool Take(Nanos now) {
    const Nanos spent_until =
        std::max(spent_until_, now - kReadingsSavedUp * kTimeToEarnAReading) + kTimeToEarnAReading;
    if (spent_until > now) return false;
    spent_until_ = spent_until;
    return true;
  }

 private:
  Nanos spent_until_ = std::numeric_limits<Nanos>::min();
};

struct KnownStates {
  std::map<int, Reading> by_tid;
  Allowance for_short_waits;
};

bool HasWaitedForRanks(const Inspection& inspection, const Thread& thread) {
  return WaitForRanks(inspection, thread) && thread.wait->first_seen_ns < inspection.time_ns && thread.runs_on == 0;
}

struct RankPids {
  absl::flat_hash_set<int> all;      // With those that a launcher has started as ranks.
  absl::flat_hash_set<int> awaited;  // Some rank of their world waits for others.
  absl::flat_hash_set<int> urgent;   // It has done so for long, or two wait in collectives that cannot match.
};

RankPids RankPidsOf(const Readings& readings, const Inspection& inspection) {
  absl::flat_hash_map<int, bool> waiting;  // By pid: whether urgently.
  std::map<std::pair<int, int64_t>, const Operation*> collectives;
  for (const Thread& thread : inspection.threads) {
    if (!HasWaitedForRanks(inspection, thread)) continue;
    bool& urgent = waiting[thread.pid];
    urgent = urgent || thread.wait->age_ns >= kShortStandstill;
    const Boxed<GroupWait>& wait = inspection.resources[thread.wait->resource].in_group;
    if (!wait || wait->operation.sequence == 0) continue;
    const Operation& first =
        *collectives.try_emplace({wait->group, wait->operation.sequence}, &wait->operation).first->second;
    urgent = urgent || first.kind != wait->operation.kind || first.count != wait->operation.count ||
             first.root != wait->operation.root;
  }
  std::map<StoreId, bool> worlds;
  for (const Rank& rank : inspection.ranks) {
    if (waiting.contains(rank.pid)) worlds[rank.job] |= waiting[rank.pid];
  }
  RankPids pids;
  for (const Rank& rank : inspection.ranks) {
    pids.all.insert(rank.pid);
    if (!worlds.contains(rank.job)) continue;
    pids.awaited.insert(rank.pid);
    if (worlds[rank.job]) pids.urgent.insert(rank.pid);
  }
  for (const auto& [pid, process] : readings.job.processes) {
    if (readings.ranks.memberships.Of(process).claim) pids.all.insert(pid);
  }
  return pids;
}

std::set<std::string> SitesOf(const Inspection& inspection, int pid) {
  const auto rank = std::ranges::find(inspection.ranks, pid, &Rank::pid);
  std::set<std::string> sites;
  for (const Group& group : inspection.groups) {
    if (rank == inspection.ranks.end() || group.job != rank->job) continue;
    const auto member = std::ranges::find(group.members, rank->rank, &Member::rank);
    for (const Operation& operation : member != group.members.end() ? member->recent : SharedList<Operation>()) {
      sites.insert(operation.site);
    }
  }
  return sites;
}

// A rank that stands still may be awaited from another host.
Detail DetailFor(const Inspection& inspection, const Thread& thread, const RankPids& ranks, Nanos previous) {
  if (HasWaitedForRanks(inspection, thread)) return Detail::kAll;
  const bool main = thread.tid == thread.pid;
  if (previous == 0 || !thread.stack || (!main && std::ranges::none_of(*thread.stack, &Frame::user))) {
    return Detail::kNone;
  }
  const bool rests =
      thread.wait && (thread.wait->idle || thread.wait->polls) && !thread.wait->must_end && !thread.wait->request;
  const bool still = thread.quiet_ns >= inspection.time_ns - previous;
  if (ranks.all.contains(thread.pid) && thread.runs_on == 0 && (main || !rests) &&
      (still || ranks.awaited.contains(thread.pid))) {
    return Detail::kAll;
  }
  return still && (main || !thread.wait || !thread.wait->idle) ? Detail::kLines : Detail::kNone;
}

class StateCollector {
 public:
  StateCollector(const Readings& readings, InspectionBudget& budget, const Inspection& inspection)
      : readings_(readings),
        budget_(budget),
        inspection_(inspection),
        ranks_(RankPidsOf(readings, inspection)),
        locals_(readings.job.user_code.locals) {}

  // Null if the thread is not to be read, or has not been as it is now.
  const Reading* ReadingOf(const Thread& thread, Nanos previous) {
    const Detail detail = DetailFor(inspection_, thread, ranks_, previous);
    if (detail == Detail::kNone && !locals_) return nullptr;
    const ProcessView& process = readings_.job.processes.at(thread.pid);
    const ThreadView& view = (thread.runs_on != 0 ? process.coroutines : process.threads).at(thread.tid);
    python::Interpreter* python = readings_.python.Of(process);
    const python::PyThread* own = python != nullptr ? python->ThreadOf(view) : nullptr;
    if (own == nullptr) return nullptr;
    Reading& reading = process.State<KnownStates>().by_tid[thread.tid];
    const Nanos now = inspection_.time_ns;
    const uint64_t situation = Fingerprint(detail, view.place, view.signs.counters, view.signs.objects,
                                           thread.wait ? thread.wait->first_seen_ns : 0, locals_ && view.ran ? now : 0);
    const bool is_new = situation != reading.situation;
    // Other threads can change what it refers to, so a reading is renewed each time that its age has doubled.
    const bool old = now - reading.last_ns > std::max(kLeastTimeBetweenReadings, reading.last_ns - reading.first_ns);
    if ((is_new || old) && MayRead(process, thread, detail)) {
      const python::Request request{
          detail, locals_, detail == Detail::kAll ? SitesOf(inspection_, thread.pid) : std::set<std::string>()};
      reading = {situation, is_new ? now : reading.first_ns, now, ReadPythonState(*python, *own, request),
                 HasWaitedForRanks(inspection_, thread) && HasUnreducedModel(*python, *own)};
    }
    return situation == reading.situation ? &reading : nullptr;
  }

 private:
  bool MayRead(const ProcessView& process, const Thread& thread, Detail detail) {
    if (!budget_.HasTime(process)) return false;
    if (locals_) return true;
    if (read_[thread.pid]++ >= kMaxReadInAProcess) return false;
    const bool urgent = thread.quiet_ns >= kShortStandstill || ranks_.urgent.contains(thread.pid);
    return detail != Detail::kAll || urgent || process.State<KnownStates>().for_short_waits.Take(inspection_.time_ns);
  }

  const Readings& readings_;
  InspectionBudget& budget_;
  const Inspection& inspection_;
  RankPids ranks_;
  bool locals_;
  absl::flat_hash_map<int, size_t> read_;  // By pid.
};

}  // namespace

void AddPythonStates(const Readings& readings, InspectionBudget& budget, Nanos previous, Inspection& inspection) {
  for (const auto& [pid, process] : readings.job.processes) {
    std::erase_if(process.State<KnownStates>().by_tid, [&view = process](const auto& entry) {
      return !view.threads.contains(entry.first) && !view.coroutines.contains(entry.first);
    });
  }
  StateCollector collector(readings, budget, inspection);
  for (Thread& thread : inspection.threads) {
    const Reading* reading = collector.ReadingOf(thread, previous);
    if (reading == nullptr) continue;
    thread.branches = reading->state.branches;
    thread.values = reading->state.values;
    thread.decisions = reading->state.decisions;
    thread.submodule = reading->state.submodule;
    thread.unreduced = reading->unreduced;
  }
}

}  // namespace torchbpf
