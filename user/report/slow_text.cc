#include "report/slow_text.h"

#include <algorithm>

#include "base/text.h"
#include "report/pace_rows.h"
#include "report/terminal.h"
#include "rules/advice_text.h"

namespace torchbpf {

void AddSlowness(const Finding& finding, Page& page) {
  page.Line(absl::StrCat(page.Paint(Style::kBold, page.Paint(Style::kYellow, "SLOW")), "  ",
                         page.Paint(Style::kBold, Printable(finding.summary)), "\n"));
  std::vector<ChainRow> chain = ChainOf(finding);
  std::array<size_t, 2> shown{};  // Waiters and culprits.
  std::erase_if(chain, [&](const ChainRow& link) {
    return ++shown.at(link.row.culprit ? 1 : 0) > kMaxRows / 2 && !page.options().all_threads;
  });
  size_t what_width = 0;
  size_t label_width = 2;
  for (const auto& [row, label, what] : chain) {
    label_width = std::max(label_width, Width(label));
    what_width = std::max(what_width, Width(what));
  }
  page.SetLabelWidth(label_width);
  for (const auto& [row, label, what] : chain) {
    const Entry& entry = row.first();
    page.Line(absl::StrCat("  ", Pad(label, label_width), "  ", Pad(what, what_width), "  ", page.Place(entry),
                           row.culprit ? page.Paint(Style::kRed, "    <- start here") : ""));
    if (row.culprit && entry.inside) page.Detail("", Pad("", what_width) + "  inside " + InLibrary(*entry.inside));
    if (row.culprit && page.many_hosts()) {
      page.Detail("", absl::StrCat("on ", Whereabouts(entry), row.entries.size() > 1 ? ", and others" : ""));
    }
    if (page.options().stacks && entry.stack) page.AddWholeStack(entry);
  }
  if (const size_t more = shown[0] + shown[1] - chain.size(); more > 0) {
    page.Line(page.Paint(Style::kDim, absl::StrCat("  and ", Count(more, "more row"), " (--all-threads)")));
  }
  page.Line("");
  for (const std::string& advice : Worded(finding.advice)) page.Paragraph(advice);
  page.Line("");
}

void AddPaceTable(const Pace& pace, Page& page) {
  const auto table = PaceTable(pace, page.options().all_threads ? pace.ranks.size() : kMaxRows);
  size_t first_width = 0;
  for (const std::vector<std::string>& row : table) first_width = std::max(first_width, Width(row[0]));
  for (const std::vector<std::string>& row : table) {
    std::string line = "  " + Pad(row[0], first_width);
    for (size_t i = 1; i < row.size(); ++i) {
      const size_t width = std::max<size_t>(table[0][i].size(), 4);
      absl::StrAppend(&line, "  ", Pad("", width - std::min(width, row[i].size())), row[i]);
    }
    page.Line(&row == table.data() ? page.Paint(Style::kDim, line) : line);
  }
  page.Line("");
}

}  // namespace torchbpf
