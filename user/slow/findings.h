// A loss of time as a finding: who causes it and who waits, why, and what to do.
#pragma once

#include <map>

#include "slow/losses.h"
#include "torchbpf/finding.h"

namespace torchbpf {

class FindingWriter {
 public:
  explicit FindingWriter(const Inspection& inspection);

  Finding Describe(const LostTime& loss, const std::vector<RankTime>& world) const;

  // The rank's training thread, at that stack.
  Entry EntryOf(const RankTime& rank, const Stack& stack = nullptr, TimeUse use = TimeUse::kCompute) const;

 private:
  Entry EntryOf(int pid, int tid, const Stack& stack, const OpenEnum<TimeUse>& use) const;
  void AddCulprit(const LostTime& loss, const Offender& offender, Finding& finding) const;
  void AddWaiter(const RankTime& rank, Finding& finding) const;

  const Inspection& inspection_;
  std::map<int, const Process*> processes_;
  std::map<int, std::string> gpus_;
};

}  // namespace torchbpf
