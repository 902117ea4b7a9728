#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>

namespace torchbpf {

struct CpuLimit {
  double cpus = 0;
  int64_t hits = 0;  // The number of periods in which it has been reached.
};

// Each CPU limit of a cgroup that the process is under, by its description.
std::map<std::string, CpuLimit> CpuLimitsOf(int pid);

// Adds those on which the thread may run.
void AddAllowedCpus(int tid, std::set<int>& cpus);

}  // namespace torchbpf
