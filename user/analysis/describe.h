// Puts threads and causes into words.
#pragma once

#include "analysis/cause.h"
#include "analysis/job.h"

namespace torchbpf {

Entry DescribeThread(const Job& job, int index);
Finding DescribeCause(const Job& job, const Cause& cause);

// The innermost frame in the user's own code, or else the innermost that has a name.
std::optional<Frame> LocationOf(const Stack& stack);

}  // namespace torchbpf
