#pragma once

#include "absl/strings/string_view.h"
#include "torchbpf/snapshot.h"

namespace torchbpf {

// Fills in the cgroup, the Slurm job and the pod, from the text of /proc/PID/cgroup.
void AddCgroupLabels(absl::string_view table, JobLabels& labels);
void AddCgroupLabels(int pid, JobLabels& labels);

}  // namespace torchbpf
