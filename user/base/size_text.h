#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace torchbpf {

// Bytes, from a size as people type it: "256MB", "1.5G", "2 GiB". Units are powers of 1024. An error names the text.
absl::StatusOr<uint64_t> ParseSize(absl::string_view text);

}  // namespace torchbpf
