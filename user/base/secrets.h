#pragma once

#include <string>

#include "absl/strings/string_view.h"

namespace torchbpf {

// Snapshots hold no command lines, but a source line or an exception may quote one. This puts *** for the value of an
// option, a variable or an argument that is named like a secret, for the password of a URL, and for well-known tokens.
std::string MaskSecrets(absl::string_view text);

}  // namespace torchbpf
