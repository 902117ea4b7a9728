// Where each rank's time goes, sampled by the daemon's looks at no further cost.
#pragma once

#include <map>

#include "torchbpf/snapshot.h"

namespace torchbpf {

struct SampledTime {
  Nanos collectives = 0;  // Waits for a GPU too, as that is where a collective of NCCL's is waited for.
  Nanos input = 0;
  Nanos other = 0;
};

// Counts the time between the two looks for what each rank does in the second. `ranks` is by pid.
void SampleRanks(const Look& before, const Look& look, std::map<int, SampledTime>& ranks);

}  // namespace torchbpf
