// A thread's schedule as an unbroken row of spans, each with one stack.
#pragma once

#include "slow/schedule.h"

namespace torchbpf {

struct Span {
  Nanos start = 0;
  Nanos end = 0;
  TimeUse use = TimeUse::kCompute;
  const Site* site = nullptr;
  int waker = 0;
  const std::string* rival = nullptr;
};

// They point into `schedule`.
std::vector<Span> SpansOf(const Schedule& schedule, const ThreadSchedule& thread);

}  // namespace torchbpf
