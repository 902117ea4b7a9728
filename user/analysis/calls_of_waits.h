// The program's call behind each wait in a group.
#pragma once

#include "torchbpf/snapshot.h"

namespace torchbpf {

// For the groups that are not on a GPU: gives each wait the `called` and the `site` that its rank has on record, or
// else those of the waiting thread's stack if that is in the call itself. The stacks must have been marked.
void NameCallsOfWaits(Inspection& inspection);

}  // namespace torchbpf
