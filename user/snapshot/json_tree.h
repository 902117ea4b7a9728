#pragma once

#include <rapidjson/document.h>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace torchbpf {

// Parses a snapshot's file, in any compression and any UTF, within limits on its size, depth and memory.
// Returns the memory that the file and the tree take. An error completes "cannot read FILE: ".
absl::StatusOr<size_t> ParseJsonTree(absl::string_view file, rapidjson::Document& tree);

}  // namespace torchbpf
