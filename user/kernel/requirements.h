// What loading BPF needs from the host. Each error completes "without BPF, as ...", and names the remedy.
#pragma once

#include <string>

#include "absl/status/status.h"

namespace torchbpf {

// "sudo torchbpf", with the program's full path unless sudo is sure to find it.
std::string SudoCommand();

absl::Status CheckPrivileges();
absl::Status CheckBtf();

// Words the kernel's refusal to load even the task iterator.
absl::Status ExplainRefusal(const absl::Status& refusal);

// Each probe and each mapped library of the job takes a descriptor.
void RaiseLimits();

}  // namespace torchbpf
