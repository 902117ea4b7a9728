// What tells why a rank has come to the call that it waits in. The analysis compares that across ranks.
#pragma once

#include "runtimes/runtime.h"

namespace torchbpf {

// Sets `branches` and `unreduced`.
void AddPathOfRank(const Readings& readings, const ThreadView& view, Thread& thread);

}  // namespace torchbpf
