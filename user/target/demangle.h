#pragma once

#include <string>

#include "absl/strings/string_view.h"

namespace torchbpf {

// Without parameters, return type or the suffixes of compiler-made clones.
std::string Demangle(absl::string_view symbol);

}  // namespace torchbpf
