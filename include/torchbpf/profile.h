// Where a job's threads spent their time: what a flame graph draws.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "torchbpf/snapshot.h"

namespace torchbpf {

// A stack with what it does or waits for.
struct Site {
  Stack stack;
  std::string awaited;
  bool must_end = false;
  TimeUse use = TimeUse::kCompute;
  bool sleeps = false;
  bool gets_input = false;
  std::string operation;     // Such as "all_reduce", if it waits for other ranks and its stack tells.
  bool writes_file = false;  // These two are as in Occupation.
  bool handles_file = false;
};

struct Sample {
  std::optional<int> rank;
  std::string process;  // Its role or its name, where it is no rank.
  int pid = 0;
  std::string thread;
  Stack stack;
  std::string awaited;  // Such as "GIL". Empty for time spent running.
  bool idle = false;    // It merely waits for work.
  Nanos time_ns = 0;
  bool launcher = false;  // Its process is no rank, and has started one.
};

struct Profile {
  std::string title;
  Nanos duration_ns = 0;  // 0 for a snapshot's.
  std::vector<Sample> samples;
};

}  // namespace torchbpf
