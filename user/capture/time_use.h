// What a thread's time goes to, from one copy of its stack. A short wait is over before its objects can be read.
#pragma once

#include <optional>
#include <vector>

#include "torchbpf/snapshot.h"

namespace torchbpf {

struct SampleFacts {
  std::optional<int64_t> sleeps_in;  // The syscall, negative for a page fault. Empty for a thread that runs.
  uint64_t first_argument = 0;
  bool awaits_gil = false;
  bool collecting = false;  // Its interpreter's garbage collector is at work.
};

TimeUse TimeUseOf(const std::vector<Frame>& stack, const SampleFacts& facts);

// Whether it is getting its next input: from a DataLoader, with workers or without, or from a queue.
bool GetsInput(const std::vector<Frame>& stack);

}  // namespace torchbpf
