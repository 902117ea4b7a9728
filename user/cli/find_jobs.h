// Finds the PyTorch jobs of this host, for the commands that are given no pid.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "torchbpf/snapshot.h"

namespace torchbpf {

// Those that we may see, and that have loaded PyTorch or NCCL or were started as a rank. All, if `slurm_job` is empty.
std::vector<int> PyTorchProcesses(const std::string& slurm_job = "");

struct ListedJob {
  std::vector<int> roots;  // The processes from which all its others descend, oldest first.
  std::string user;
  std::string slurm_job;
  std::string title;
  size_t processes = 0;
  std::vector<int> ranks;
  Nanos age_ns = 0;
  std::string state;  // The kind of its first finding, or its state of progress, or "unknown".
};

// Takes up to a few seconds, to see whether they move.
absl::StatusOr<std::vector<ListedJob>> ListJobs(const std::string& socket);

std::string JobTable(const std::vector<ListedJob>& jobs);

// The roots of the one job that there is. If there are several, it lists them on standard error and fails.
absl::StatusOr<std::vector<int>> TheOnlyJob(const std::string& socket);

}  // namespace torchbpf
