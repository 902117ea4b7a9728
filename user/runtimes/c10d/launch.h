// What a process's launcher has told it. That is all there is to know of a rank until it joins its group.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/text.h"
#include "runtimes/cpython/interpreter.h"

namespace torchbpf {

struct Launch {
  std::optional<int> rank;
  std::optional<int> world_size;
  StoreId store;
  bool by_spawn = false;          // torch.multiprocessing's, all of whose children are ranks of one job.
  std::optional<int> first_here;  // With torchrun: its ranks on this host.
  int count_here = 0;
  bool lazy = false;  // Gloo connects two ranks only once they first exchange data.
};

using Environment = std::map<std::string, std::string>;
Environment PresentEnvironment(const ProcessView& process, Names wanted);

// Empty if `python` is null, or has not imported PyTorch.
std::string TorchVersionOf(python::Interpreter* python);

// From a few variables of its present environment, and from its outermost Python frames.
Launch LaunchOf(const python::Interpreters& pythons, const ProcessView& process);

// Whether it starts ranks, and so is none itself, whatever number it has inherited from a scheduler.
bool IsLauncher(const JobView& job, const python::Interpreters& pythons, const ProcessView& process);

// The rank and size that mpirun or srun has given it, and the name of that job.
struct MpiLaunch {
  int rank = 0;
  int size = 0;
  std::string job;
  bool presumed = false;  // Slurm gives those numbers to any process, also to one that will never use MPI.
};
std::optional<MpiLaunch> MpiLaunchOf(const ProcessView& process);

// What a Slurm job has asked for, if its script has run the process itself, with neither srun nor another launcher.
struct SlurmRequest {
  int tasks = 0;
  bool one_node = false;
};
std::optional<SlurmRequest> RequestWithoutSrun(const python::Interpreters& pythons, const ProcessView& process);

// A Python process whose first environment says so. It may not have come to importing PyTorch.
bool WasLaunchedAsRank(Target& target, int pid);

// From its cgroup, or else from its first environment. Empty if it is in none.
std::string SlurmJobOf(Target& target, int pid);

// Processes that are not watched, and that were started as other ranks of the same job as `rank`.
std::vector<int> PeersByLaunch(const JobView& job, const python::Interpreters& pythons, const ProcessView& rank);

}  // namespace torchbpf
