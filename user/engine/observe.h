#pragma once

#include "engine/live_source.h"

namespace torchbpf::engine {

// What Observe does once it has attached.
absl::StatusOr<Snapshot> InspectUntilVerdict(Capturer& capturer, Nanos threshold, const Hooks& hooks);

}  // namespace torchbpf::engine
