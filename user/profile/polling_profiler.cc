#include "profile/polling_profiler.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/strip.h"
#include "base/text.h"
#include "host/perf_stacks.h"
#include "host/task_text.h"

namespace torchbpf {
namespace {

// Polling takes at most a fifth of a core.
constexpr int kRestPerPoll = 4;
constexpr size_t kStackWordsPolled = 2048;
constexpr Nanos kPatienceForARunner = 2 * kMillisecond;

// As the BPF program does it.
void CopyPythonFrames(const python_walk& walk, Memory& memory, profile_sample& sample) {
  sample.collecting = static_cast<uint8_t>(memory.Read<uint32_t>(walk.collecting_field) == 1);
  Address frame = memory.Follow(walk.state, walk.state_frame);
  if (walk.in_holder >= 0) frame = memory.Follow(frame, walk.in_holder);
  sample.cframe = memory.Follow(walk.state, walk.state_cframe);
  sample.innermost_frame = frame;
  for (; sample.python_depth < MAX_PYTHON_DEPTH && frame != 0; ++sample.python_depth) {
    python_frame& copy = sample.python[PYTHON_FRAME_SLOT(sample.python_depth)];
    copy = {memory.Follow(frame, walk.previous), memory.Follow(frame, walk.code),
            memory.Follow(frame, walk.instruction), memory.Follow(frame, walk.kind)};
    frame = copy.previous;
  }
}

}  // namespace

absl::Status PollingProfiler::Start(bool with_timer, bool /*with_wakers*/) {
  with_timer_ = with_timer;
  last_poll_ = next_poll_ = MonotonicNow();
  cpu_at_last_poll_ = ThreadCpuTime();
  return absl::OkStatus();
}

void PollingProfiler::Send(const ThreadView& view, profile_sample sample, std::span<const char> stack, int copies) {
  sample.pid = view.facts.pid;
  sample.tid = view.tid();
  for (int i = 0; i < copies; ++i) handlers_.on_sample(sample, stack);
}

std::optional<PollingProfiler::Runner> PollingProfiler::Poll(const ThreadView& view, Nanos since) {
  const int pid = view.facts.pid;
  const int tid = view.tid();
  const auto [slot, is_new] = threads_.try_emplace(tid);
  Polled& thread = slot->second;
  const std::string schedule = ReadTaskFile(pid, tid, "schedstat");  // Its CPU time, time queued and turns.
  const std::vector<int64_t> counts = NumbersOnLine(absl::StripSuffix(schedule, "\n"), "");
  const bool counted = counts.size() == 3 && counts[2] != 0;
  if (std::exchange(thread.schedule, schedule) == schedule && counted && thread.wait.start_ns != 0) return std::nullopt;
  const Nanos queued = counted ? counts[1] - std::exchange(thread.queued_ns, counts[1]) : 0;
  if (thread.wait.start_ns != 0) {
    thread.wait.end_ns = since;
    handlers_.on_wait(std::exchange(thread.wait, {}));
  }

  const std::string text = ReadTaskFile(pid, tid, "syscall");
  const std::optional<BlockedCall> call = ParseSyscall(text);
  if (!call) {
    const std::optional<TaskStat> stat = ParseStat(ReadTaskFile(pid, tid, "stat"));
    return stat && !text.empty() ? std::optional(Runner{&view, is_new ? 0 : queued, stat->cpu}) : std::nullopt;
  }
  const Address top = call->registers.value[REG_SP];
  profile_sample sample{.key = Fingerprint(top, call->registers.value[REG_IP]) | uint64_t{1} << 63,
                        .time_ns = static_cast<uint64_t>(since),
                        .syscall = call->syscall,
                        .stack_address = top,
                        .registers = call->registers};
  Memory& memory = *view.process->memory;
  memory.Refresh();
  const std::vector<uint64_t> stack = memory.Words(top, kStackWordsPolled);
  if (walks_.contains(tid)) CopyPythonFrames(walks_.at(tid), memory, sample);
  // If it has woken meanwhile the copies are torn, and the wait is taken to be like the last one at that place.
  if (ReadTaskFile(pid, tid, "syscall") == text) {
    Send(view, sample, {reinterpret_cast<const char*>(stack.data()), stack.size() * sizeof(uint64_t)});
  }
  thread.wait = {.pid = static_cast<uint32_t>(pid),
                 .tid = static_cast<uint32_t>(tid),
                 .key = sample.key,
                 .start_ns = static_cast<uint64_t>(since)};
  return std::nullopt;
}

void PollingProfiler::SampleRunners(const std::vector<Runner>& runners, Nanos since, Nanos now, Nanos own_cpu) {
  std::vector<int> tids;
  tids.reserve(runners.size());
  for (const Runner& runner : runners) tids.push_back(runner.view->tid());
  std::map<int, StackCopy> copies = CopyStacksByPerf(with_timer_ ? tids : std::vector<int>(), kPatienceForARunner);
  for (const Runner& runner : runners) {
    const ThreadView& view = *runner.view;
    const StackCopy& copy = copies[view.tid()];
    profile_sample sample{.key = KEY_RUNNING,
                          .time_ns = static_cast<uint64_t>(std::midpoint(since, now)),
                          .syscall = -1,
                          .stack_address = copy.address,
                          .registers = copy.registers};
    view.process->memory->Refresh();
    if (walks_.contains(view.tid())) CopyPythonFrames(walks_.at(view.tid()), *view.process->memory, sample);
    // It may have waited for us.
    const Nanos queued = std::clamp<Nanos>(runner.queued_ns - own_cpu, 0, now - since);
    Nanos& unsampled = threads_[view.tid()].unsampled_ns += now - since - queued;
    const auto periods = static_cast<int>((unsampled + kTimerPeriod / 2) / kTimerPeriod);
    unsampled -= periods * kTimerPeriod;
    if (with_timer_) Send(view, sample, copy.bytes, periods);
    if (queued == 0) continue;
    sample.key = KEY_PREEMPTED;
    Send(view, sample, copy.bytes);
    const bool shared = std::ranges::count(runners, runner.cpu, &Runner::cpu) > 1;
    handlers_.on_wait({.pid = static_cast<uint32_t>(view.facts.pid),
                       .tid = static_cast<uint32_t>(view.tid()),
                       .key = KEY_PREEMPTED,
                       .start_ns = static_cast<uint64_t>(now - queued),
                       .end_ns = static_cast<uint64_t>(now),
                       .rival = shared ? RIVAL_IN_JOB : RIVAL_OUTSIDE,
                       .rival_name = "other processes"});
  }
}

int64_t PollingProfiler::Drain() {
  const Nanos now = MonotonicNow();
  if (last_poll_ == 0 || now < next_poll_) return 0;
  const Nanos cpu_before = ThreadCpuTime();
  const Nanos since = std::exchange(last_poll_, now);
  std::vector<Runner> runners;
  for (const auto& [pid, process] : capturer_.readings().job.processes) {
    for (const auto& [tid, view] : process.threads) {
      if (const std::optional<Runner> runner = process.readable() ? Poll(view, since) : std::nullopt) {
        runners.push_back(*runner);
      }
    }
  }
  SampleRunners(runners, since, now, cpu_before - std::exchange(cpu_at_last_poll_, cpu_before));
  next_poll_ = now + std::max(kTimerPeriod, (kRestPerPoll + 1) * (ThreadCpuTime() - cpu_before));
  return 0;
}

std::vector<off_cpu_record> PollingProfiler::Stop() {
  last_poll_ = 0;
  std::vector<off_cpu_record> waits;
  for (auto& [tid, thread] : threads_) {
    if (thread.wait.start_ns != 0) waits.push_back(thread.wait);
  }
  return waits;
}

}  // namespace torchbpf
