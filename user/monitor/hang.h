// A finding, as it is followed from inspection to inspection.
#pragma once

#include <optional>
#include <set>

#include "monitor/deaths.h"
#include "torchbpf/finding.h"

namespace torchbpf {

struct Hang {
  int id = 0;          // No other hang of the tracker has had it.
  Finding finding;     // As it was last found.
  std::set<int> pids;  // Of its culprits and waiters, less those that were gone by then.
  std::set<int> tids;
  std::set<int> held_up;                // The pids of HeldUpIn. The hang is that of their jobs.
  Activity activity = Activity::kIdle;  // Idle only if the culprit has been for a while.
  bool missed = false;                  // The last inspection did not find it.
  bool replaced = false;                // It was missed just as a hang with some of its threads appeared or changed.

  // The rest is for the tracker alone.
  std::set<int> waiters;  // As last reported.
  std::optional<std::set<int>> unconfirmed_waiters;
  bool explained = false;  // A culprit has been seen to poll for a file, or to keep getting an error.
  int root = 0;            // The oldest process of its job, when it appeared.
  Deaths deaths;
  std::optional<Nanos> inspect_by;  // Set while it stands only because its job may be dying.
  Nanos active_at = 0;
  Nanos found_at = 0;
};

}  // namespace torchbpf
