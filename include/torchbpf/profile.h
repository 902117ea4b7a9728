// Where a job's threads spent their time: what a flame graph draws.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "torchbpf/snapshot.h"

namespace torchbpf {

struct Sample {
  std::optional<int> rank;
  std::string process;  // Its role or its name, where it is no rank.
  int pid = 0;
  std::string thread;
  Stack stack;
  std::string awaited;  // Such as "GIL". Empty for time spent running.
  bool idle = false;    // A library's thread that waits for work.
  Nanos time_ns = 0;
};

struct Profile {
  std::string title;
  Nanos duration_ns = 0;  // 0 for a snapshot's.
  std::vector<Sample> samples;
};

}  // namespace torchbpf
