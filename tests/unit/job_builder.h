// Small jobs written out by hand, for the rules of the analysis.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "analysis/analysis.h"
#include "base/endings.h"
#include "torchbpf/names.h"

namespace torchbpf {

inline constexpr Nanos kThreshold = 10 * kSecond;
inline constexpr Nanos kLong = 60 * kSecond;
inline constexpr Nanos kShort = kSecond;

// Thread 1xx belongs to process 100, and so on.
inline int PidOf(int tid) { return tid / 100 * 100; }
inline Party ByThread(int tid) { return {Party::Kind::kThread, PidOf(tid), tid, ""}; }
inline Party ByProcess(int pid) { return {Party::Kind::kProcess, pid, 0, ""}; }
inline Party ByOutside() { return {.kind = Party::Kind::kOutside}; }
inline Party ByGone(int tid) { return GoneParty(PidOf(tid), tid, {GoneReason::kExited}); }

inline std::vector<std::string> TextsOf(const std::vector<Reason>& reasons) {
  std::vector<std::string> texts(reasons.size());
  std::ranges::transform(reasons, texts.begin(), &Reason::text);
  return texts;
}

class JobBuilder {
 public:
  JobBuilder() {
    inspection.threads.reserve(kRoom);  // So that references stay valid.
    inspection.resources.reserve(kRoom);
  }

  Thread& Runs(int tid) {
    const auto known = std::ranges::find(inspection.threads, tid, &Thread::tid);
    if (known != inspection.threads.end()) return *known;
    if (std::ranges::count(inspection.processes, PidOf(tid), &Process::pid) == 0) {
      inspection.processes.push_back({.pid = PidOf(tid)});
    }
    return inspection.threads.emplace_back(
        Thread{.pid = PidOf(tid), .tid = tid, .in_place_ns = kLong, .quiet_ns = kLong});
  }

  // A wait that only extends a chain.
  Resource& Waits(int tid, const std::vector<Party>& parties, Nanos age = kLong,
                  Evidence evidence = Evidence::kProven) {
    Thread& thread = Runs(tid);
    thread.state = ThreadState::kSleeping;
    thread.wait = {.resource = static_cast<int>(inspection.resources.size()), .age_ns = age};
    return inspection.resources.emplace_back(Resource{.key = absl::StrCat(tid),
                                                      .kind = OpenEnum<WaitKind>::FromName("thing"),
                                                      .what = "a thing",
                                                      .needs_all = false,
                                                      .parties = parties,
                                                      .evidence = evidence});
  }

  // A wait that has to end.
  Resource& Locks(int tid, const std::vector<Party>& parties, Nanos age = kLong,
                  Evidence evidence = Evidence::kProven) {
    Resource& resource = Waits(tid, parties, age, evidence);
    Runs(tid).wait->must_end = true;
    return resource;
  }

  Thread& Moves(int tid) {
    Thread& thread = Runs(tid);
    thread.quiet_ns = 0;
    thread.moved = true;
    return thread;
  }

  // One round of a loop that polls.
  Thread& Sleeps(int tid) {
    Waits(tid, {ByOutside()}, kShort).kind = WaitKind::kSleep;
    Runs(tid).wait->timed = Runs(tid).wait->polls = true;
    return Runs(tid);
  }

  Resource& WaitsOnQueue(int tid, const std::vector<Party>& providers) {
    Resource& queue = Waits(tid, providers, kLong, Evidence::kGuess);
    queue.kind = WaitKind::kQueueGet;
    queue.searched = true;
    return queue;
  }

  static Thread& InUserCode(Thread& thread, const std::string& function = "work") {
    thread.stack = std::make_shared<std::vector<Frame>>(std::vector<Frame>{
        {.function = function, .file = "/home/ada/train.py", .line = 1, .python = true, .user = true}});
    return thread;
  }

  // Such as "deadlock 101,102 <- 100": culprits, then waiters.
  static std::string Verdict(const Report& report) {
    const auto tids = [](const std::vector<Entry>& entries) {
      std::vector<int> ids(entries.size());
      std::ranges::transform(entries, ids.begin(),
                             [](const Entry& entry) { return entry.tid != 0 ? entry.tid : entry.pid; });
      std::ranges::sort(ids);
      return absl::StrJoin(ids, ",");
    };
    return absl::StrJoin(report.findings, "; ", [&](std::string* text, const Finding& finding) {
      absl::StrAppend(text, NameOf(finding.kind), " ", tids(finding.culprits), finding.waiters.empty() ? "" : " <- ",
                      tids(finding.waiters));
    });
  }
  std::string Verdict() const { return Verdict(Analyze(inspection, inspection, kThreshold)); }

  Inspection inspection{.time_ns = 100 * kSecond};

 private:
  static constexpr size_t kRoom = 64;
};

}  // namespace torchbpf
