// All that the monitor knows of the machine.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "torchbpf/records.h"
#include "torchbpf/snapshot.h"
#include "torchbpf/suspected_poll.h"

namespace torchbpf {

// What an inspection could not settle without tracing.
struct OpenQuestions {
  std::vector<SuspectedPoll> polls;
  bool lock_file = false;  // Some thread could yet turn out to be polling for one.
};

// A few kernel fields of each watched thread: far cheaper than an inspection, and enough to tell that one is worth
// taking.
struct ThreadScan {
  std::vector<scan_record> threads;  // Those without SCAN_WATCHED are ignored.
  bool new_job = false;              // The source has found processes to watch, which the next inspection will have.
};

// It is called from one thread.
class InspectionSource {
 public:
  virtual ~InspectionSource() = default;

  virtual std::string Host() const = 0;

  // Its time is the clock's, at some moment of the call. It has no threads if nothing that is watched is alive.
  virtual absl::StatusOr<Inspection> TakeInspection() = 0;
  // Those of the last inspection.
  virtual OpenQuestions Questions() const = 0;

  // As waitpid gives it, of a watched process that has ended lately. Nothing if it has not been recorded, or not yet:
  // that takes FollowLifecycle or ArmEverything, and may lag behind the inspections.
  virtual std::optional<int> WaitStatusOf(int pid) const = 0;

  // Only after a first inspection. It also finds the host's new jobs, and watches them from then on.
  virtual absl::StatusOr<ThreadScan> ScanThreads() = 0;

  // By pid, the backward passes so far of those processes of the last inspection that count them. Empty where threads
  // cannot be scanned.
  virtual std::map<int, int64_t> CountSteps() = 0;

  // Nothing is attached until one of these is called. They return once it is. What cannot be attached is a gap in
  // the later inspections, and no error.
  virtual void FollowLifecycle() = 0;     // Forks and exits.
  virtual void ArmEverything() = 0;       // Those, and within the overhead budget wake-ups and the uprobes.
  virtual void Trace(Traces traces) = 0;  // Besides, and whatever they cost, until the next call.
  // After ArmEverything. While it is on, only the probes that record calls stay. This returns at once.
  virtual void ArmOnlyHistories(bool on) = 0;
};

}  // namespace torchbpf
