// What a thread waits for and what its time goes to, from one copy of its stack. A short wait is over before the
// recognisers can read its objects, so flame graphs, `slow` and the daemon's samples all go by this.
#pragma once

#include <optional>

#include "rules/rules.h"
#include "torchbpf/profile.h"

namespace torchbpf {

struct SampleFacts {
  std::optional<int64_t> sleeps_in;  // The syscall, negative for a page fault. Empty for a thread that runs.
  uint64_t first_argument = 0;
  bool awaits_gil = false;
  bool collecting = false;         // Its interpreter's garbage collector is at work.
  std::optional<int64_t> runs_in;  // The syscall of a thread that runs in the kernel.
  bool writes_file = false;
};

// The frames must have been marked. Site::awaited is empty for a thread that runs.
Site SiteAt(const Stack& stack, const SampleFacts& facts, const Rules& rules);

// Whether it is getting its next input: from a DataLoader, with workers or without, or from a queue.
bool GetsInput(const std::vector<Frame>& stack);

}  // namespace torchbpf
