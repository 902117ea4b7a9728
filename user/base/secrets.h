// Snapshots hold no command lines and no environment, but any text that is taken from a job may quote a secret.
// A secret is known by its shape or by the name beside it, and *** takes its place. Mask a text before cutting it.
#pragma once

#include <string>

#include "absl/strings/string_view.h"

namespace torchbpf {

// For an exception, a name, a path or a URL.
std::string MaskSecrets(absl::string_view text);

// For a line of a program, in which only literals and comments can be secrets.
std::string MaskSecretsInCode(absl::string_view line);

// For the path of a source file or a library. Package managers and caches put digests into those, which stay.
std::string MaskSecretsInCodePath(absl::string_view path);

}  // namespace torchbpf
