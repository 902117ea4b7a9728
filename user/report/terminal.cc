#include "report/terminal.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"

namespace torchbpf {
namespace {

bool IsContinuation(char byte) { return (static_cast<uint8_t>(byte) & 0xc0) == 0x80; }

// The length of the first character, or 0 if it is malformed, a control, or one that reverses the text's direction.
size_t HarmlessLength(absl::string_view text) {
  const auto first = static_cast<uint8_t>(text[0]);
  if (first < 0x80) return first >= 0x20 && first != 0x7f ? 1 : 0;
  const size_t length = first >= 0xf0 ? 4 : first >= 0xe0 ? 3 : 2;
  if (first < 0xc2 || first > 0xf4 || text.size() < length) return 0;
  uint32_t code = first & (0xff >> (length + 1));
  for (size_t i = 1; i < length; ++i) {
    if (!IsContinuation(text[i])) return 0;
    code = code << 6 | (text[i] & 0x3f);
  }
  constexpr std::array<uint32_t, 3> kLeast = {0xa0, 0x800, 0x10000};
  const bool valid = code >= kLeast.at(length - 2) && code <= 0x10ffff && (code < 0xd800 || code > 0xdfff);
  const bool directional = (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
  return valid && !directional ? length : 0;
}

absl::string_view Environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace

std::string Printable(absl::string_view text) {
  std::string printable;
  while (!text.empty()) {
    const size_t length = HarmlessLength(text);
    absl::StrAppend(&printable, length > 0 ? std::string(text.substr(0, length))
                                           : absl::StrFormat("\\x%02x", static_cast<uint8_t>(text[0])));
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return printable;
}

size_t Width(absl::string_view printable) {
  return printable.size() - std::ranges::count_if(printable, IsContinuation);
}

std::string Wrap(absl::string_view printable, absl::string_view indent, size_t width) {
  std::string text;
  std::string line;
  for (const absl::string_view word : absl::StrSplit(printable, ' ')) {
    if (!line.empty() && indent.size() + Width(line) + 1 + Width(word) > width) {
      absl::StrAppend(&text, indent, std::exchange(line, {}), "\n");
    }
    absl::StrAppend(&line, line.empty() ? "" : " ", word);
  }
  return absl::StrCat(text, indent, line, "\n");
}

bool IsInteractive(int fd) { return isatty(fd) == 1 && Environment("TERM") != "dumb"; }

bool WantsColour(int fd) { return IsInteractive(fd) && Environment("NO_COLOR").empty(); }

}  // namespace torchbpf
