// How a job died, in words. All of these need a report that has exits.
#pragma once

#include <string>
#include <vector>

#include "torchbpf/finding.h"

namespace torchbpf {

// "rank 1 died first: it was killed by SIGKILL, out of memory".
std::string FirstDeath(const Report& report);

// A line for each, in order. Without `all`, only the first few.
std::vector<std::string> ExitLines(const Report& report, bool all);

// What to make of them.
std::vector<std::string> ExitAdvice(const Report& report);

// The sentence that leads from them to what the inspections show.
std::string BeforeTheDeaths(const Report& report);

}  // namespace torchbpf
