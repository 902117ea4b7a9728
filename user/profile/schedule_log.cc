#include "profile/schedule_log.h"

#include <sys/syscall.h>

#include <algorithm>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "runtimes/autograd/steps.h"
#include "runtimes/nccl/call_log.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxRivals = 4096;

// An interrupt wakes a sleeper in the name of whichever thread it has come upon, so the two syscalls have to fit.
bool IsTrueWaker(const off_cpu_record& wait) {
  const auto in = [&](std::initializer_list<int> numbers) {
    return std::ranges::count(numbers, wait.waker_syscall) > 0;
  };
  if (in({SYS_exit, SYS_exit_group})) return true;
  if (wait.syscall == SYS_futex) return in({SYS_futex});
  return in({SYS_write, SYS_writev, SYS_sendto, SYS_sendmsg, SYS_read, SYS_recvfrom, SYS_recvmsg, SYS_connect,
             SYS_close, SYS_flock, SYS_fcntl});
}

}  // namespace

ThreadSchedule& ScheduleLog::ThreadOf(uint32_t pid, uint32_t tid) {
  ++events_;
  const auto [slot, is_new] = schedule_.threads.try_emplace(static_cast<int>(tid));
  if (is_new) slot->second = {static_cast<int>(pid), absl::StrCat(pid == tid ? "pid " : "thread ", tid)};
  return slot->second;
}

void ScheduleLog::AddWait(const off_cpu_record& wait, std::shared_ptr<const Site> site) {
  if (full()) return;
  OffCpu off{static_cast<Nanos>(wait.start_ns), static_cast<Nanos>(wait.woken_ns), static_cast<Nanos>(wait.end_ns),
             std::move(site), IsTrueWaker(wait) ? static_cast<int>(wait.waker) : 0};
  if (wait.key == KEY_PREEMPTED) off.woken = off.start;
  if (off.woken == 0) off.woken = off.end;
  const absl::string_view name(wait.rival_name, strnlen(wait.rival_name, sizeof wait.rival_name));
  // What the recording takes from the job is no cause of its slowness.
  const bool ourselves =
      wait.rival == RIVAL_OUTSIDE && (wait.rival_pid == own_pid_ || absl::StartsWith(name, "torchbpf"));
  if (wait.rival != RIVAL_NONE && !ourselves) {
    Rival rival{wait.rival == RIVAL_IN_JOB ? "the job's own threads" : "other processes", wait.rival == RIVAL_IN_JOB};
    if (!rival.in_job && rivals_.size() < kMaxRivals) {
      rival.name = absl::StrCat(name, wait.rival_pid != 0 ? absl::StrCat(" (pid ", wait.rival_pid, ")") : "");
    }
    off.rival = &*rivals_.insert(std::move(rival)).first;
  }
  ThreadOf(wait.pid, wait.tid).off_cpu.push_back(std::move(off));
}

void ScheduleLog::AddSample(const profile_sample& sample, std::shared_ptr<const Site> site) {
  if (full()) return;
  ThreadOf(sample.pid, sample.tid)
      .samples.push_back({static_cast<Nanos>(sample.time_ns), std::move(site), sample.key == KEY_YIELDING});
}

void ScheduleLog::AddNcclCall(const nccl_call_time& call) {
  if (full()) return;
  ++events_;
  schedule_.processes[static_cast<int>(call.pid)].nccl_calls.push_back(static_cast<Nanos>(call.time_ns));
}

void ScheduleLog::AddInspection(const Inspection& inspection, const Readings& readings) {
  const JobView& job = readings.job;
  schedule_.end = inspection.time_ns;
  std::map<int, const Process*> processes;
  for (const Process& process : inspection.processes) processes[process.pid] = &process;
  for (const Thread& thread : inspection.threads) {
    if (thread.runs_on != 0) continue;
    const Process& process = *processes.at(thread.pid);
    ThreadOf(thread.pid, thread.tid).label =
        thread.tid != thread.pid ? absl::StrCat("thread ", thread.tid, " \"", thread.name, "\"")
        : !process.role.empty()  ? process.role.str()
                                 : absl::StrCat("pid ", process.pid, " (", process.title, ")");
  }
  for (const auto& [pid, process] : job.processes) {
    const Counts now{BackwardPassesOf(process), CpuLimitsOf(pid)};
    const Counts& first = first_counts_.try_emplace(pid, now).first->second;
    ProcessSchedule& own = schedule_.processes[pid];
    own.root = job.RootOf(pid);
    CompilationLog& compilations = compilations_[pid];
    compilations.Read(readings.python.Of(process));
    own.recompilation = compilations.MostRecompiled();
    const int64_t not_steps = first.steps.value_or(0) + compilations.TracedBackwardPasses();
    if (now.steps) own.steps = std::max<int64_t>(*now.steps - not_steps, 0);
    for (const auto& [name, limit] : now.limits) {
      if (!first.limits.contains(name) || limit.hits <= first.limits.at(name).hits) continue;
      own.cpu_limit = name;
      own.cpu_quota = limit.cpus;
    }
    for (const auto& [tid, thread] : process.threads) {
      if (thread.ran) AddAllowedCpus(tid, own.cpus);
    }
  }
  for (const ProbeStatus& probe : inspection.probes) {
    nccl_calls_missed_ = nccl_calls_missed_ || (probe.name == nccl::kCallProbe.name && probe.state == "off_budget");
  }
}

const Schedule& ScheduleLog::Finish(Nanos start, Nanos timer_period) {
  schedule_.start = start;
  schedule_.timer_period = timer_period;
  for (auto& [pid, process] : schedule_.processes) {
    if (nccl_calls_missed_) process.nccl_calls.clear();
    std::ranges::sort(process.nccl_calls);
  }
  return schedule_;
}

}  // namespace torchbpf
