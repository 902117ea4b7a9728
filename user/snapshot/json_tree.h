#pragma once

#include <rapidjson/document.h>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"

namespace torchbpf {

// Parses a snapshot's file, in any compression and any UTF, within limits on its size, depth and number of values.
// An error completes "cannot read FILE: ".
absl::Status ParseJsonTree(absl::string_view file, rapidjson::Document& tree);

}  // namespace torchbpf
