// What /proc tells of a process.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "base/files.h"
#include "target/proc_text.h"

namespace torchbpf {

absl::StatusOr<std::vector<Mapping>> ReadMappings(int tid);
bool UsesTorchOrNccl(int pid);
std::optional<TaskStatus> ReadStatus(int tid);
void AddCgroupLabels(int pid, JobLabels& labels);

}  // namespace torchbpf
