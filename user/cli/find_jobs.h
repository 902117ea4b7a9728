// The PyTorch jobs of this host, for `ps` and for the commands that are given no pid.
#pragma once

#include <string>
#include <vector>

#include "torchbpf/engine.h"

namespace torchbpf {

std::string JobTable(const std::vector<engine::ListedJob>& jobs);

// The roots of the one job that there is. If there are several, it lists them on standard error and fails.
absl::StatusOr<std::vector<int>> TheOnlyJob(const engine::JobOptions& options);

}  // namespace torchbpf
