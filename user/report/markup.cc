#include "report/markup.h"

#include "absl/strings/str_replace.h"
#include "report/terminal.h"

namespace torchbpf {

std::string Escaped(absl::string_view text) {
  // The last two are valid UTF-8, and no characters in XML.
  return absl::StrReplaceAll(Printable(text), {{"&", "&amp;"},
                                               {"<", "&lt;"},
                                               {">", "&gt;"},
                                               {"\"", "&quot;"},
                                               {"'", "&#39;"},
                                               {"\xef\xbf\xbe", "?"},
                                               {"\xef\xbf\xbf", "?"}});
}

std::string Shortened(absl::string_view printable, size_t width) {
  if (Width(printable) <= width) return std::string(printable);
  size_t end = 0;
  for (size_t characters = 0; end < printable.size(); ++end) {
    if ((printable[end] & 0xc0) != 0x80 && ++characters >= width) break;
  }
  return std::string(printable.substr(0, end)) + "…";
}

}  // namespace torchbpf
