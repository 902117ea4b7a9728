#pragma once

#include <algorithm>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "torchbpf/snapshot.h"

namespace torchbpf {

// The clock that BPF programs read.
Nanos MonotonicNow();

// The CPU time of the calling thread.
Nanos ThreadCpuTime();

// What an inspection costs: the cheaper of the last two, as one that meets a new library is dear just once.
class InspectionCost {
 public:
  void Add(Nanos cost) { usual_ = std::min(cost, std::exchange(last_, cost)); }
  Nanos usual() const { return usual_; }

 private:
  Nanos usual_ = 0;
  Nanos last_ = 0;
};

// Returns early on a signal.
void SleepFor(Nanos duration);

// Rounds down, as ages are lower bounds: "9m 41s".
std::string FormatDuration(Nanos duration);

// For a measurement, to two digits or more: "8.4 ms", "120 ms", "2.5 s".
std::string FormatInterval(Nanos interval);

}  // namespace torchbpf
