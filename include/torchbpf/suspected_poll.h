// What inspections alone cannot tell, and the tracing that can.
#pragma once

#include <cstdint>
#include <optional>
#include <set>

#include "torchbpf/snapshot.h"

namespace torchbpf {

// A thread that keeps waking or running, and gets nowhere. That may be one long wait.
struct SuspectedPoll {
  enum class Kind {
    kRetries,  // It waits for a futex with a timeout. Wake-ups tell whether it gets through.
    kSleeps,   // These two may be checking a file. Only syscalls tell.
    kRuns,
  };
  int tid = 0;
  Kind kind = Kind::kSleeps;
  uint64_t place = 0;  // A hash of the lines of the user's code that it is on.
  Nanos lasted_ns = 0;
  Nanos quiet_ns = 0;        // Since its last sign of progress.
  uint64_t rounds = 0;       // A running total: of the sleeps that were traced, or for kRuns of its slices of CPU time.
  bool checks_file = false;  // The present trace has seen it find some file taken or missing.
  std::optional<uint64_t> lock;  // If it polls for one: changes whenever it is seen to get it.
  Nanos lock_age_ns = 0;
};

struct Traces {
  bool syscalls = false;
  bool wakeups = false;
  std::set<int> pollers;  // Threads of which only the calls of their loops are wanted.

  bool operator==(const Traces&) const = default;
};

}  // namespace torchbpf
