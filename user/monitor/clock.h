#pragma once

#include <ctime>

#include "base/time.h"

namespace torchbpf {

// The monitor reads the time only through this, and never sleeps: its client passes the time.
class Clock {
 public:
  virtual ~Clock() = default;

  // On the scale of Inspection::time_ns. It never goes back.
  virtual Nanos Now() const = 0;
  // Of the thread that takes the inspections.
  virtual Nanos CpuTime() const = 0;
  virtual int64_t UnixTime() const = 0;
};

class SystemClock : public Clock {
 public:
  Nanos Now() const override { return MonotonicNow(); }
  Nanos CpuTime() const override { return ThreadCpuTime(); }
  int64_t UnixTime() const override { return std::time(nullptr); }
};

}  // namespace torchbpf
