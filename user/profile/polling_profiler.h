// Stands in for the profiler where there is no BPF. Each Drain finds out what every thread is doing just then, and
// counts that for the time since the last. So shares of time come out right, but single waits do not, nor is it known
// who has ended one.
#pragma once

#include <map>

#include "base/time.h"
#include "host/capturer.h"
#include "kernel/profiler.h"

namespace torchbpf {

class PollingProfiler : public Profiler {
 public:
  PollingProfiler(Capturer& capturer, Handlers handlers) : capturer_(capturer), handlers_(std::move(handlers)) {}

  absl::Status Start(bool with_timer, bool with_wakers) override;
  void SetPythonWalk(int tid, const python_walk& walk) override { walks_[tid] = walk; }
  void ForgetPythonWalk(int tid) override { walks_.erase(tid); }
  int64_t Drain() override;
  Nanos LongestRest() const override { return std::max<Nanos>(next_poll_ - MonotonicNow(), 0); }
  std::vector<off_cpu_record> Stop() override;

 private:
  struct Polled {
    std::string schedule;    // The text of its schedstat, which changes whenever it has run.
    off_cpu_record wait{};   // Its start is 0 while the thread can run.
    Nanos queued_ns = 0;     // For a CPU, in all.
    Nanos unsampled_ns = 0;  // Running time that no sample stands for yet.
  };
  struct Runner {
    const ThreadView* view;
    Nanos queued_ns;  // Since the last poll.
    int cpu;
  };

  std::optional<Runner> Poll(const ThreadView& view, Nanos since);
  void SampleRunners(const std::vector<Runner>& runners, Nanos since, Nanos now, Nanos own_cpu);
  void Send(const ThreadView& view, profile_sample sample, std::span<const char> stack, int copies = 1);

  Capturer& capturer_;
  Handlers handlers_;
  bool with_timer_ = false;
  Nanos last_poll_ = 0;  // 0 unless it has been started.
  Nanos next_poll_ = 0;
  Nanos cpu_at_last_poll_ = 0;  // Our own.
  std::map<int, python_walk> walks_;
  std::map<int, Polled> threads_;
};

}  // namespace torchbpf
