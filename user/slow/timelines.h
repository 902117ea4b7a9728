// Follows the time of each rank's training thread, from sleeper to waker, to whoever was at work meanwhile.
#pragma once

#include "slow/schedule.h"

namespace torchbpf {

// One for each rank of `inspection`, which was taken as the schedule ended. Without ranks, one for each process
// that takes steps, or else one in all.
std::vector<Timeline> TimelinesOf(const Schedule& schedule, const Inspection& inspection);

}  // namespace torchbpf
