// What one job may cost in one inspection, so that it cannot keep us from the others.
#pragma once

#include <functional>
#include <map>

#include "target/job_view.h"

namespace torchbpf {

struct InspectionLimits {
  size_t processes = 16384;
  size_t threads = 1 << 17;
  size_t descriptors = 1 << 20;
  Nanos time = 20 * kSecond;         // Of our CPU, for working out what the threads wait for.
  std::function<Nanos()> cpu_clock;  // Without it, time is not limited.
};

// It serves for one inspection. A job here is a tree of one user's processes.
class InspectionBudget {
 public:
  InspectionBudget(const JobView& job, const InspectionLimits& limits) : job_(job), limits_(limits) {}

  // Call it once for each process. False for one that is not to be read, which is a gap.
  bool Admit(const ProcessView& process);

  // Whether there is time for another of its threads. If not, that is a gap. The time since the last call goes to the
  // job that was asked about then.
  bool HasTime(const ProcessView& process);

 private:
  struct Spent {
    size_t processes = 0;
    size_t threads = 0;
    Nanos time = 0;
    bool has_gap = false;
  };

  void AddGap(const ProcessView& process, Spent& spent, absl::string_view what);

  const JobView& job_;
  const InspectionLimits& limits_;
  std::map<std::pair<int, uint32_t>, Spent> spent_;
  Spent* running_ = nullptr;
  Nanos since_ = 0;
};

}  // namespace torchbpf
