#include "capture/python_states.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "runtimes/c10d/reducer.h"
#include "runtimes/cpython/state_reader.h"
#include "snapshot/unseen.h"

namespace torchbpf {
namespace {

using python::Detail;

constexpr size_t kMaxReadInAProcess = 32;
constexpr Nanos kLeastTimeBetweenReadings = 2 * kSecond;

struct Reading {
  uint64_t situation = 0;
  Nanos first_ns = 0;  // When it was first read in that situation, and when last.
  Nanos last_ns = 0;
  python::PythonState state;
  bool unreduced = false;
};

struct KnownStates {
  std::map<int, Reading> by_tid;
};

bool HasWaitedForRanks(const Look& look, const Thread& thread) {
  return WaitForRanks(look, thread) && thread.wait->first_seen_ns < look.time_ns && thread.runs_on == 0;
}

struct RankPids {
  absl::flat_hash_set<int> all;      // With those that a launcher has started as ranks.
  absl::flat_hash_set<int> awaited;  // Some rank of their world waits for others.
};

RankPids RankPidsOf(const Readings& readings, const Look& look) {
  absl::flat_hash_set<int> waiting;
  for (const Thread& thread : look.threads) {
    if (HasWaitedForRanks(look, thread)) waiting.insert(thread.pid);
  }
  std::set<StoreId> worlds;
  for (const Rank& rank : look.ranks) {
    if (waiting.contains(rank.pid)) worlds.insert(rank.job);
  }
  RankPids pids;
  for (const Rank& rank : look.ranks) {
    pids.all.insert(rank.pid);
    if (worlds.contains(rank.job)) pids.awaited.insert(rank.pid);
  }
  for (const auto& [pid, process] : readings.job.processes) {
    if (readings.ranks.memberships.Of(process).claim) pids.all.insert(pid);
  }
  return pids;
}

// A rank that stands still may be awaited from another host.
Detail DetailFor(const Look& look, const Thread& thread, const RankPids& ranks, Nanos previous) {
  if (HasWaitedForRanks(look, thread)) return Detail::kAll;
  const bool main = thread.tid == thread.pid;
  if (previous == 0 || !thread.stack || (!main && std::ranges::none_of(*thread.stack, &Frame::user)))
    return Detail::kNone;
  const bool rests =
      thread.wait && (thread.wait->idle || thread.wait->polls) && !thread.wait->must_end && !thread.wait->request;
  const bool still = thread.quiet_ns >= look.time_ns - previous;
  if (ranks.all.contains(thread.pid) && thread.runs_on == 0 && (main || !rests) &&
      (still || ranks.awaited.contains(thread.pid)))
    return Detail::kAll;
  return still && (main || !thread.wait || !thread.wait->idle) ? Detail::kLines : Detail::kNone;
}

}  // namespace

void AddPythonStates(const Readings& readings, LookBudget& budget, Nanos previous, Look& look) {
  const RankPids ranks = RankPidsOf(readings, look);
  const bool locals = readings.job.user_code.locals;
  absl::flat_hash_map<int, size_t> read;
  for (const auto& [pid, process] : readings.job.processes) {
    std::erase_if(process.State<KnownStates>().by_tid, [&, &view = process](const auto& entry) {
      return !view.threads.contains(entry.first) && !view.coroutines.contains(entry.first);
    });
  }
  for (Thread& thread : look.threads) {
    const Detail detail = DetailFor(look, thread, ranks, previous);
    if (detail == Detail::kNone && !locals) continue;
    const ProcessView& process = readings.job.processes.at(thread.pid);
    const ThreadView& view = (thread.runs_on != 0 ? process.coroutines : process.threads).at(thread.tid);
    python::Interpreter* python = readings.python.Of(process);
    const python::PyThread* own = python != nullptr ? python->ThreadOf(view) : nullptr;
    if (own == nullptr) continue;
    Reading& reading = process.State<KnownStates>().by_tid[thread.tid];
    const uint64_t situation =
        Fingerprint(detail, view.place, view.signs.counters, view.signs.objects,
                    thread.wait ? thread.wait->first_seen_ns : 0, locals && view.ran ? look.time_ns : 0);
    const bool is_new = situation != reading.situation;
    // Other threads can change what it refers to, so a reading is renewed each time that its age has doubled.
    const bool old =
        look.time_ns - reading.last_ns > std::max(kLeastTimeBetweenReadings, reading.last_ns - reading.first_ns);
    if ((is_new || old) && (locals || read[thread.pid]++ < kMaxReadInAProcess) && budget.HasTime(process)) {
      const bool unreduced = HasWaitedForRanks(look, thread) && HasUnreducedModel(*python, *own);
      reading = {situation, is_new ? look.time_ns : reading.first_ns, look.time_ns,
                 python::ReadPythonState(*python, *own, detail, locals), unreduced};
    }
    if (situation != reading.situation) continue;
    thread.branches = reading.state.branches;
    thread.values = reading.state.values;
    thread.decisions = reading.state.decisions;
    thread.submodule = reading.state.submodule;
    thread.unreduced = reading.unreduced;
  }
}

}  // namespace torchbpf
