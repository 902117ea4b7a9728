#pragma once

#include "torchbpf/snapshot.h"

namespace torchbpf {

// Replaces by a count the native threads of ranks that only wait for work, and that nothing else in the snapshot names.
// They are most of a rank's threads, and no part of any verdict. Only the last two inspections are kept.
void FoldIdleThreads(Snapshot& snapshot);

}  // namespace torchbpf
