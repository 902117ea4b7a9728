#include "slow/cpu_demand.h"

#include <algorithm>
#include <cmath>

namespace torchbpf {
namespace {

// A thread counts if it is runnable for this share of the time.
constexpr double kLeastDemand = 0.05;

bool WantsCpu(const ThreadSchedule& thread, const Schedule& schedule) {
  Nanos asleep = 0;
  for (const OffCpu& off : thread.off_cpu) {
    asleep += std::max<Nanos>(std::min(off.woken, schedule.end) - std::max(off.start, schedule.start), 0);
  }
  // One that has not begun yet, or has ended, does not sleep either.
  const Nanos first = std::min(thread.off_cpu.empty() ? schedule.end : thread.off_cpu.front().start,
                               thread.samples.empty() ? schedule.end : thread.samples.front().time);
  const Nanos last = std::max(thread.off_cpu.empty() ? 0 : thread.off_cpu.back().end,
                              thread.samples.empty() ? 0 : thread.samples.back().time);
  return static_cast<double>(std::min(last, schedule.end) - std::max(first, schedule.start) - asleep) >=
         kLeastDemand * static_cast<double>(schedule.end - schedule.start);
}

constexpr auto kIsInPool = [](const auto& event) { return event.site && event.site->use == TimeUse::kThreadPool; };

// The thread that hands a pool its work waits there too, and has the program's frames.
bool BelongsToPool(const ThreadSchedule& thread) {
  const auto serves = [](const auto& event) {
    return kIsInPool(event) && std::ranges::none_of(*event.site->stack, &Frame::python);
  };
  return std::ranges::any_of(thread.samples, serves) || std::ranges::any_of(thread.off_cpu, serves);
}

// Samples are fair to short runs, of which threads that take turns on a CPU have many. Spans are not.
Nanos CpuTimeOf(const ThreadSchedule& thread, const Schedule& schedule, bool (*counts)(TimeUse)) {
  return schedule.timer_period * std::ranges::count_if(thread.samples, [&](const TimerSample& sample) {
           return schedule.IsCpuTime(sample) && counts(sample.site ? sample.site->use : TimeUse::kCompute);
         });
}

}  // namespace

std::optional<CpuDemand> DemandAround(int tid, const Schedule& schedule) {
  const int pid = schedule.threads.at(tid).pid;
  const auto own = schedule.processes.find(pid);
  if (own == schedule.processes.end() || own->second.cpus.empty()) return std::nullopt;
  const std::set<int>& cpus = own->second.cpus;
  CpuDemand demand{.cpus = static_cast<int>(cpus.size()), .limited = own->second.cpu_quota > 0};
  if (demand.limited) demand.cpus = std::min(demand.cpus, static_cast<int>(std::ceil(own->second.cpu_quota)));
  std::set<int> processes;
  std::set<int> pools;
  for (const auto& [other_tid, thread] : schedule.threads) {
    // A process that no inspection has seen has inherited its CPUs. One that may run elsewhere is no rival.
    const auto process = schedule.processes.find(thread.pid);
    if (process != schedule.processes.end() && !std::ranges::includes(cpus, process->second.cpus)) continue;
    const Nanos work = CpuTimeOf(thread, schedule, [](TimeUse use) { return use != TimeUse::kThreadPool; });
    demand.work_ns += work;
    if (!WantsCpu(thread, schedule)) continue;
    ++demand.threads;
    processes.insert(thread.pid);
    if (other_tid == tid || !BelongsToPool(thread)) continue;
    pools.insert(thread.pid);
    if (thread.pid != pid) continue;
    ++demand.pool_threads;
    demand.pool_work_ns += work;
  }
  demand.own_work_ns = CpuTimeOf(schedule.threads.at(tid), schedule, IsOwnWork);
  demand.processes = static_cast<int>(processes.size());
  demand.pools = static_cast<int>(pools.size());
  return demand;
}

}  // namespace torchbpf
