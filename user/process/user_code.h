// Tells the user's own code from the standard libraries, installed packages and system headers.
#pragma once

#include "absl/strings/string_view.h"

namespace torchbpf {

bool IsUserBinary(absl::string_view path);
bool IsUserSource(absl::string_view path);

// The C library proper, its thread library of old, and the dynamic loader.
bool IsLibc(absl::string_view path);

}  // namespace torchbpf
