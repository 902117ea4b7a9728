// Python's pickle format, read as plain data. It names no class and calls nothing.
#pragma once

#include <rapidjson/document.h>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"

namespace torchbpf {

// Whether the file, once it is decompressed, begins as a pickle of protocol 2 or later does.
bool IsPickle(absl::string_view file);

// Tuples become lists. An error completes "cannot read FILE: ", and is kUnimplemented if the pickle holds more than
// plain data.
absl::Status ParsePickle(absl::string_view file, rapidjson::Document& tree);

}  // namespace torchbpf
