// The programs that time each spell off the CPU, and that sample running threads on a timer.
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
    std::function<void(const moment_record&, std::span<const char> stack)> on_moment;
    std::function<void(const off_cpu_record&)> on_wait;
  };

  // The tracer must have been loaded with the profiler.
  Profiler(Tracer& tracer, Handlers handlers) : tracer_(tracer), handlers_(std::move(handlers)) {}

  absl::Status Start(bool with_timer);
  void SetPythonWalk(int tid, const python_walk& walk);
  void ForgetPythonWalk(int tid);

  // Hands over the events so far, in order.
  void Drain();

  // Detaches and drains. Returns each thread that has been switched; one that is running has no start.
  std::vector<off_cpu_record> Stop();

 private:
  Tracer& tracer_;
  Handlers handlers_;
  std::unique_ptr<ring_buffer, BpfDeleter> buffer_;
  Link switches_;
  std::vector<UniqueFd> timers_;
};

}  // namespace torchbpf
