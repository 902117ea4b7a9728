#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace torchbpf {

// A file's text as plain UTF-8: out of gzip, zstd, xz or bzip2, out of UTF-16, and without a byte order mark.
// An error completes "cannot read FILE: ".
absl::StatusOr<std::string> Unpack(absl::string_view bytes, size_t limit);

}  // namespace torchbpf
