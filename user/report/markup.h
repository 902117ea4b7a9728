#pragma once

#include <string>

#include "absl/strings/string_view.h"

namespace torchbpf {

// Any bytes as text, for XML or HTML, in an element or in a quoted attribute.
std::string Escaped(absl::string_view text);

// At most `width` columns of it.
std::string Shortened(absl::string_view printable, size_t width);

inline constexpr size_t kMaxTableRows = 24;
// With more, a flame graph overlays them.
inline constexpr size_t kMostRanksApart = 8;

// The content is markup already.
std::string Tag(absl::string_view name, absl::string_view content, absl::string_view css = "");

}  // namespace torchbpf
