#include "report/markup.h"

#include <algorithm>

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
  return std::string(FirstColumns(printable, std::max<size_t>(width, 1) - 1)) + "…";
}

std::string Tag(absl::string_view name, absl::string_view content, absl::string_view css) {
  return absl::StrCat("<", name, css.empty() ? "" : absl::StrCat(" class=\"", css, "\""), ">", content, "</", name,
                      ">\n");
}

}  // namespace torchbpf
