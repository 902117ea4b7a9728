// Gives each resource that states what it needs the threads that provide it, on whichever host they run.
#pragma once

#include "torchbpf/snapshot.h"

namespace torchbpf {

// Equal keys are joined only within one user's processes. Those that are not `on_any_host` must also be in one job, so
// the name of any other has to tell its job from the rest. Those of rules, whose names start with "rule:", cannot. They
// are joined within the waiter's job if it has a provider, and otherwise only with the threads of other snapshots.
//
// A resource that has providers takes the weakest evidence among them. What capture put there for want of one goes: the
// parties, a gap for an unseen remote call, and any advice but the words of a rule. A thread that waits for what it
// provides counts only if its evidence is strong.
//
// A key whose name starts with "pool:", "actor:" or "async_actor:" names a server that has the awaited call. The
// threads that keep that server busy provide it. They count only if no thread provides one of the resource's other
// keys.
void JoinProviders(Inspection& inspection);

}  // namespace torchbpf
