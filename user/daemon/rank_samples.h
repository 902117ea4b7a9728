// Where each rank's time goes, sampled by the daemon's inspections at no further cost.
#pragma once

#include <map>

#include "torchbpf/snapshot.h"

namespace torchbpf {

struct SampledTime {
  Nanos collectives = 0;  // Waits for a GPU too, as that is where a collective of NCCL's is waited for.
  Nanos input = 0;
  Nanos other = 0;
};

// Counts the time between the two inspections for what each rank does in the second. `ranks` is by pid.
void SampleRanks(const Inspection& before, const Inspection& inspection, std::map<int, SampledTime>& ranks);

}  // namespace torchbpf
