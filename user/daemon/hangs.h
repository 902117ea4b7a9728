// Follows findings from look to look, so that one hang is one incident however its description changes.
#pragma once

#include <list>
#include <set>
#include <vector>

#include "torchbpf/finding.h"

namespace torchbpf {

struct Hang {
  Finding finding;
  std::set<int> pids;
  Activity activity = Activity::kIdle;  // Idle only if the culprit has been for a while: a checkpoint has its pauses.
  bool saved = false;
  bool announced = false;
  std::string job;

  std::set<int> tids;
  Nanos active_at = 0;
  Nanos traced_at = 0;  // When it was last found, if that was with the syscall programs on.
  bool missed = false;
};

class Hangs {
 public:
  // Returns those that have cleared, which takes two looks without them.
  std::vector<Hang> Update(const Look& look, std::vector<Finding> findings, bool traced);

  std::list<Hang>& standing() { return standing_; }

  // Whether `findings` has one that is not standing.
  bool HasNew(const std::vector<Finding>& findings) const;

 private:
  std::list<Hang> standing_;
};

}  // namespace torchbpf
