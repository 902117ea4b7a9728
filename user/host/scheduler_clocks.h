// Tells for how long a thread has slept, from /proc alone.
#pragma once

#include <map>
#include <optional>

#include "absl/strings/string_view.h"
#include "torchbpf/snapshot.h"

namespace torchbpf {

// A time from /proc/TID/sched, such as "se.exec_start".
std::optional<Nanos> SchedulerTime(absl::string_view text, absl::string_view label);

// The scheduler stamps a thread with its CPU's own clock, which leaves out steal and interrupt time. The only way to
// read that clock is to run on that CPU and read our own stamp.
class SchedulerClocks {
 public:
  // Reads the clocks of the CPUs that we may use, unless that was done only just now.
  void Update();

  // A lower bound. It is 0 for a CPU whose clock we could not read.
  Nanos Since(Nanos stamp, int cpu) const;

 private:
  std::map<int, Nanos> by_cpu_;
  Nanos next_update_ = 0;
};

}  // namespace torchbpf
