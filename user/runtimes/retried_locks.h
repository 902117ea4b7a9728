// A thread that tries for a lock again and again looks the same whether or not it ever gets it. Only a trace tells.
#pragma once

#include <optional>

#include "runtimes/runtime.h"

namespace torchbpf {

// Whether a retried lock that the thread wants or holds has been seen to change hands. Call it once for each
// inspection.
bool RetriedLockChangedHands(const ThreadView& thread, const std::optional<SeenWait>& wait);

}  // namespace torchbpf
