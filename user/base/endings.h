// How a thread or a process has gone: from the kernel's terms, and into words.
#pragma once

#include <string>

#include "torchbpf/snapshot.h"

namespace torchbpf {

Ending EndingOfStatus(int wait_status);

// "exited with status 1", "was killed by SIGKILL".
std::string DescribeEnding(const Ending& ending);
inline std::string DescribeExit(int wait_status) { return DescribeEnding(EndingOfStatus(wait_status)); }

// Ids that cannot be known are 0.
Party GoneParty(int pid, int tid, const Ending& ending);

}  // namespace torchbpf
