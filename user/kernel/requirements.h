// What loading BPF needs from the host. Each error names the remedy.
#pragma once

#include "absl/status/status.h"

namespace torchbpf {

absl::Status CheckPrivileges();
absl::Status CheckBtf();

// Words the kernel's refusal to load even the task iterator.
absl::Status ExplainRefusal(const absl::Status& refusal);

// Each probe and each mapped library of the job takes a descriptor.
void RaiseLimits();

}  // namespace torchbpf
