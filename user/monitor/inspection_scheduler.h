// Decides, from cheap scans of the threads, when a full inspection is worth its cost.
#pragma once

#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "base/time.h"
#include "monitor/mode.h"
#include "torchbpf/records.h"
#include "torchbpf/snapshot.h"

namespace torchbpf {

class InspectionScheduler {
 public:
  // However much inspections cost, the regular ones are not put off for longer than `longest`.
  InspectionScheduler(Nanos threshold, Nanos longest) : threshold_(threshold), longest_(longest) {}

  // A hang begins with some thread changing its pace: it falls asleep, starts to poll, or stops sleeping at all.
  // This can only bring the next inspection forward.
  void OnScan(Nanos now, const std::vector<scan_record>& records);

  // Plans the next inspection afresh, forgetting any InspectBy. `cost` is the CPU time that this one took.
  // `follow_up` is when another would tell more. It counts only after something new, as a healthy job always has one.
  void OnInspection(const Inspection& inspection, Nanos cost, Nanos follow_up = kNever);

  void OnNewJob(Nanos now) {
    InspectBy(now);
    saw_something_new_ = true;
  }

  void InspectBy(Nanos time) { next_inspection_ = std::min(next_inspection_, time); }
  Nanos next_inspection() const { return next_inspection_; }

 private:
  enum class Pace { kNew, kAsleep, kMostlyAsleep, kWorking, kNeverSleeping };
  struct Past {
    uint64_t sleeps = 0;
    uint64_t cpu_ns = 0;
    Pace pace = Pace::kNew;
    bool asleep = false;
    int seen_in = 0;
    Nanos since = 0;  // The first scan that found it in its present sleep.
  };

  static Pace PaceOf(const scan_record& record, const Past& past, Nanos elapsed);
  void OnChange(Nanos now, const scan_record& record, Pace pace);

  Nanos threshold_;
  Nanos longest_;
  Nanos next_inspection_ = 0;
  Nanos last_inspection_ = 0;
  Nanos last_scan_ = 0;
  InspectionCost cost_;
  int scans_ = 0;
  bool saw_something_new_ = false;
  absl::flat_hash_map<uint32_t, Past> threads_;
  // The changes that have been looked into, in two generations, so that old ones are forgotten.
  absl::flat_hash_set<uint64_t> familiar_;
  absl::flat_hash_set<uint64_t> familiar_before_;
};

}  // namespace torchbpf
