// The part of a step that each moment belongs to, by the roles that the rule files give to frames.
#pragma once

#include <algorithm>

#include "slow/rank_time.h"

namespace torchbpf {

// Sets the phase of each slice, and whether the rank trains. In one that does not, it marks the waits for work.
void AssignPhases(RankTime& rank);

inline bool HasUserLine(const Stack& stack) { return stack && std::ranges::any_of(*stack, &Frame::user); }

// Of a stack alone.
Phase PhaseOf(const Stack& stack);

}  // namespace torchbpf
