#include "report/terminal.h"

#include <unistd.h>
#include <utf8proc.h>

#include <cstdint>
#include <cstdlib>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"

namespace torchbpf {
namespace {

struct Character {
  int32_t code = -1;  // Negative for a byte that is not UTF-8.
  absl::string_view bytes;

  size_t Columns() const { return code < 0 ? 1 : utf8proc_charwidth(code); }
};

Character TakeCharacter(absl::string_view& text) {
  int32_t code = -1;
  const auto size = utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text), &code);
  const Character character{code, text.substr(0, size > 0 ? size : 1)};
  text.remove_prefix(character.bytes.size());
  return character;
}

// Not if it is malformed, a control, or one that breaks the line or reverses the text's direction.
bool IsHarmless(int32_t code) {
  const bool directional = (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
  return code >= 0 && utf8proc_category(code) != UTF8PROC_CATEGORY_CC && !directional;
}

absl::string_view Environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace

std::string Printable(absl::string_view text) {
  std::string printable;
  while (!text.empty()) {
    const Character character = TakeCharacter(text);
    if (IsHarmless(character.code)) {
      absl::StrAppend(&printable, character.bytes);
    } else {
      for (const char byte : character.bytes) absl::StrAppendFormat(&printable, "\\x%02x", static_cast<uint8_t>(byte));
    }
  }
  return printable;
}

size_t Width(absl::string_view printable) {
  size_t width = 0;
  while (!printable.empty()) width += TakeCharacter(printable).Columns();
  return width;
}

absl::string_view FirstColumns(absl::string_view printable, size_t width) {
  absl::string_view rest = printable;
  for (size_t used = 0; !rest.empty();) {
    const size_t size = printable.size() - rest.size();
    if ((used += TakeCharacter(rest).Columns()) > width) return printable.substr(0, size);
  }
  return printable;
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
