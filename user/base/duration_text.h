// Durations as people type them.
#pragma once

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "torchbpf/snapshot.h"

namespace torchbpf {

// Takes "1m30s", "2 minutes", "00:02:00", Slurm's "1-12:00:00", and a bare number as seconds. It refuses what could
// mean two things, such as "2:00" and "1m30".
absl::StatusOr<Nanos> ParseDuration(absl::string_view text);

}  // namespace torchbpf
