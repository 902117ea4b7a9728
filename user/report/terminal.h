// Text on its way to a terminal.
#pragma once

#include <string>

#include "absl/strings/string_view.h"

namespace torchbpf {

// Names come from the target. This spells out control characters and invalid UTF-8, so they cannot act on a terminal.
std::string Printable(absl::string_view text);

// In columns: a wide character takes two, and a combining one none.
size_t Width(absl::string_view printable);

// Its longest start that fits in `width` columns.
absl::string_view FirstColumns(absl::string_view printable, size_t width);

// Breaks at spaces, and starts each line with `indent`.
std::string Wrap(absl::string_view printable, absl::string_view indent, size_t width);

// Whether `fd` is a terminal that understands escapes, and whether the user also wants colour there.
bool IsInteractive(int fd);
bool WantsColour(int fd);

}  // namespace torchbpf
