#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "torchbpf/snapshot.h"

namespace torchbpf {

// The clock that BPF programs read.
Nanos MonotonicNow();

// The CPU time of the calling thread.
Nanos ThreadCpuTime();

// Returns early on a signal.
void SleepFor(Nanos duration);

// Takes "10s", "1m30s" or "500ms", and a bare number as seconds.
absl::StatusOr<Nanos> ParseDuration(absl::string_view text);

// Rounds down, as ages are lower bounds: "9m 41s".
std::string FormatDuration(Nanos duration);

}  // namespace torchbpf
