// Whether we may read a process without privileges, and if not, what would work.
#pragma once

#include "absl/status/status.h"

namespace torchbpf {

// 0 where the kernel has no Yama.
int PtraceScope();

// A process that has gone counts as readable.
absl::Status CheckAccess(int pid);

}  // namespace torchbpf
