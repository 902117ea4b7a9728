// Adds up time by the line of the user's code that it goes to.
#pragma once

#include <map>
#include <tuple>

#include "torchbpf/finding.h"

namespace torchbpf {

class LineTally {
 public:
  struct Time {
    Stack stack;
    Phase phase = Phase::kOther;
    std::string state;
    std::string thread;  // Empty for one that trains.
    std::optional<int> rank;
    double share = 0;  // Of its thread's time.
  };

  void Add(const Time& time);

  // The largest first, as means over that many threads.
  std::vector<CostlyLine> Finish(size_t threads) const;

 private:
  struct Part {
    double share = 0;
    std::map<std::string, double> states;
    std::map<Stack, double> stacks;
  };
  struct Line {
    Frame location;
    std::map<Phase, Part> parts;
    std::map<std::string, double> threads;
    std::map<int, double> ranks;
  };

  std::map<std::tuple<std::string, int, std::string>, Line> lines_;  // The same wherever the program is installed.
};

}  // namespace torchbpf
