// When each thread of a job ran, slept and waited for a CPU, as the scheduler and a timer saw it. Too large to save.
#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "torchbpf/profile.h"

namespace torchbpf {

// Who had the CPU that a thread was waiting for.
struct Rival {
  std::string name;  // Such as "gzip (pid 77)".
  bool in_job = false;

  auto operator<=>(const Rival&) const = default;
};

// Asleep from `start` to `woken`, and runnable from then to `end`. A thread that was preempted did not sleep.
struct OffCpu {
  Nanos start = 0;
  Nanos woken = 0;
  Nanos end = 0;
  std::shared_ptr<const Site> site;  // Null if its stack was not copied.
  int waker = 0;                     // A thread of the job, if one has ended the sleep.
  const Rival* rival = nullptr;      // Null if the CPU was idle.
};

struct TimerSample {
  Nanos time = 0;
  std::shared_ptr<const Site> site;
  bool at_yield = false;  // It was taken between the timer's, and so stands for no CPU time.
};

struct ThreadSchedule {
  int pid = 0;
  std::string label;
  std::vector<OffCpu> off_cpu;  // Both in order of time.
  std::vector<TimerSample> samples;
};

struct ProcessSchedule {
  int root = 0;  // Its oldest watched ancestor. 0 if no inspection has seen it.
  std::vector<Nanos> nccl_calls;
  std::optional<int64_t> steps;
  std::string cpu_limit;  // The cgroup's limit that has held it back, in words.
  double cpu_quota = 0;   // In CPUs, if there is that limit.
  std::set<int> cpus;     // Those on which any of its threads may run.
  std::optional<Recompilation> recompilation;
};

struct Schedule {
  bool IsCpuTime(const TimerSample& sample) const {
    return !sample.at_yield && start <= sample.time && sample.time < end;
  }

  Nanos start = 0;
  Nanos end = 0;
  Nanos timer_period = 0;
  std::map<int, ThreadSchedule> threads;     // By tid.
  std::map<int, ProcessSchedule> processes;  // By pid.
};

}  // namespace torchbpf
