// What a verdict allows to be done to a job. A wrong stop costs more than a missed one.
#pragma once

#include <string>

#include "torchbpf/finding.h"

namespace torchbpf {

struct Ruling {
  // The summary of the first finding that holds up a main thread or a request. Empty if there is none, or if someone
  // has suspended the job.
  std::string hang;
  bool may_end = false;
  std::string obstacle;  // Why not, if the job seems to be hung. It completes "the job is not ended, because ...".
  bool ranks_unseen = false;
  Nanos quiet_ns = 0;   // For how long nothing has moved.
  Nanos waited_ns = 0;  // For how long the job has seemed to be hung.
};

// `report` is on `inspection`, which may be merged.
Ruling RuleOn(const Report& report, const Inspection& inspection);

// For a job with ranks that the inspection does not count as unseen, but that no one would end.
void RefuseForOthersRanks(Ruling& ruling);

// Whether a debugger holds a thread, or the first process of a job that waits is stopped or frozen.
bool IsSuspended(const Report& report, const Inspection& inspection);

}  // namespace torchbpf
