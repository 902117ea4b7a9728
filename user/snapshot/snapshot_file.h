// A Snapshot as a file. docs/design.md describes the format.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "torchbpf/snapshot.h"

namespace torchbpf {

inline constexpr size_t kMaxSnapshotSize = 256 << 20;
// A short file can unpack to much, or name one large frame or a run of ranks without end.
inline constexpr size_t kMaxSnapshotMemory = 512 << 20;
inline constexpr const char* kTooMuchMemory = "it would take over 512 MB of memory";

std::string SerializeSnapshot(const Snapshot& snapshot);

// Takes it compressed too. The result is safe to analyse, whatever the bytes were.
absl::StatusOr<Snapshot> ParseSnapshot(absl::string_view bytes);

// The snapshot in the output of a remote `dump`, around which login scripts may have printed. Empty if there is none.
absl::string_view FindSnapshot(absl::string_view output);

}  // namespace torchbpf
