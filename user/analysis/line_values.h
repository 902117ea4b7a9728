// The values of one thread.
#pragma once

#include <vector>

#include "rules/rules.h"
#include "torchbpf/finding.h"

namespace torchbpf {

// Those on and around the lines where it is stuck, such as the index of a sample. One entry a frame, innermost first.
std::vector<Reason> ValuesOnLinesOf(const Thread& thread, const Rules& rules);

// What --locals has read, innermost frame first.
std::vector<FrameLocals> LocalsOf(const Thread& thread);

}  // namespace torchbpf
