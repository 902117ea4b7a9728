// Reading what a user names: files and folders of snapshots, and of the Flight Recorder's dumps.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "torchbpf/snapshot.h"

namespace torchbpf {

// gather leaves such a file, with the reason in it, for each host that gave no snapshot.
inline constexpr absl::string_view kMissingSuffix = ".missing";

// Merges all that can be read, and names the rest as gaps. Fails if nothing can. A threshold of 0 stands for the lowest
// that they were taken with; the result has the one in force. Snapshots of other jobs or times than the newest are left
// out, unless they are known to have been `taken_together`.
absl::StatusOr<Snapshot> LoadSnapshots(const std::vector<std::string>& paths, Nanos threshold = 0,
                                       bool taken_together = false);

}  // namespace torchbpf
