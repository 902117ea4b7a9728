// How many of a job's threads want the CPUs of one of them, and how much work they get done there.
#pragma once

#include "slow/schedule.h"

namespace torchbpf {

// `tid` is the thread that trains. Nothing if its CPUs are not known.
std::optional<CpuDemand> DemandAround(int tid, const Schedule& schedule);

}  // namespace torchbpf
