#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace torchbpf {

// Each CPU limit of a cgroup that the process is under, in words, to the number of periods in which it has been hit.
std::map<std::string, int64_t> CpuLimitsOf(int pid);

}  // namespace torchbpf
