#pragma once

#include <string>

#include "target/target.h"

namespace torchbpf {

// The number of a process's Slurm job, as its cgroup's name or its step's slurmstepd has it. The process cannot change
// either, unlike its environment. Empty if they do not tell.
std::string SlurmJobOfStep(Target& target, int pid);

}  // namespace torchbpf
