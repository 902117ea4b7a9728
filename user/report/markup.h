#pragma once

#include <string>

#include "absl/strings/string_view.h"

namespace torchbpf {

// Any bytes as text, for XML or HTML, in an element or in a quoted attribute.
std::string Escaped(absl::string_view text);

// At most `width` columns of it.
std::string Shortened(absl::string_view printable, size_t width);

}  // namespace torchbpf
