// The programs that time each interval off the CPU, and that sample running threads on a timer.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "base/files.h"
#include "kernel/tracer.h"

namespace torchbpf {

class Profiler {
 public:
  static constexpr Nanos kTimerPeriod = kSecond / 99;  // Out of step with any loop that runs at a round rate.

  struct Handlers {
    std::function<void(const profile_sample&, std::span<const char> stack)> on_sample;
    std::function<void(const off_cpu_record&)> on_wait;
    std::function<void(const nccl_call_time&)> on_nccl_call;
  };

  virtual ~Profiler() = default;

  virtual absl::Status Start(bool with_timer, bool with_wakers) = 0;
  virtual void SetPythonWalk(int tid, const python_walk& walk) = 0;
  virtual void ForgetPythonWalk(int tid) = 0;

  // Hands over the events so far, in order. Returns how many bytes of the ring buffer they took.
  virtual int64_t Drain() = 0;
  // Until the next Drain.
  virtual Nanos LongestRest() const = 0;

  // Detaches and drains. Returns each thread that has been switched; one that is running has no start.
  virtual std::vector<off_cpu_record> Stop() = 0;
};

class BpfProfiler : public Profiler {
 public:
  // The tracer must have been loaded with the profiler.
  BpfProfiler(Tracer& tracer, Handlers handlers) : tracer_(tracer), handlers_(std::move(handlers)) {}

  absl::Status Start(bool with_timer, bool with_wakers) override;
  void SetPythonWalk(int tid, const python_walk& walk) override;
  void ForgetPythonWalk(int tid) override;
  int64_t Drain() override;
  Nanos LongestRest() const override { return kSecond; }
  std::vector<off_cpu_record> Stop() override;

 private:
  Tracer& tracer_;
  Handlers handlers_;
  std::unique_ptr<ring_buffer, BpfDeleter> buffer_;
  int64_t bytes_drained_ = 0;
  Link switches_;
  Link wakeups_;
  std::vector<UniqueFd> timers_;
};

}  // namespace torchbpf
