// Keeps a profile's events in their order, for `slow`.
#pragma once

#include <unistd.h>

#include <set>

#include "host/cpu_limits.h"
#include "runtimes/dynamo/compilations.h"
#include "runtimes/readings.h"
#include "slow/schedule.h"

namespace torchbpf {

class ScheduleLog {
 public:
  void AddWait(const off_cpu_record& wait, std::shared_ptr<const Site> site);
  void AddSample(const profile_sample& sample, std::shared_ptr<const Site> site);
  void AddNcclCall(const nccl_call_time& call);
  // Names the threads, and counts steps, compilations and hits on CPU limits from the first inspection to the last.
  void AddInspection(const Inspection& inspection, const Readings& readings);

  // It then takes no more, and the recording should end.
  bool full() const { return events_ >= kMaxEvents; }

  // Up to the last inspection. It points into the log.
  const Schedule& Finish(Nanos start, Nanos timer_period);

 private:
  static constexpr size_t kMaxEvents = 4'000'000;

  struct Counts {
    std::optional<int64_t> steps;
    std::map<std::string, CpuLimit> limits;
  };

  ThreadSchedule& ThreadOf(uint32_t pid, uint32_t tid);

  uint32_t own_pid_ = getpid();
  Schedule schedule_;
  std::set<Rival> rivals_;
  std::map<int, Counts> first_counts_;
  std::map<int, CompilationLog> compilations_;
  size_t events_ = 0;
  bool nccl_calls_missed_ = false;
};

}  // namespace torchbpf
