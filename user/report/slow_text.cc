#include "report/slow_text.h"

#include <algorithm>

#include "base/text.h"
#include "report/pace_rows.h"
#include "report/terminal.h"
#include "rules/advice_text.h"

namespace torchbpf {
namespace {

constexpr size_t kPercentWidth = 4;

std::string AlignedRight(const std::string& text, size_t width) {
  return Pad("", width - std::min(width, text.size())) + text;
}

void AddPaceTable(const Pace& pace, Page& page) {
  const auto table = PaceTable(pace, page.options().all_threads ? pace.ranks.size() : kMaxRows);
  size_t first_width = 0;
  for (const std::vector<std::string>& row : table) first_width = std::max(first_width, Width(row[0]));
  for (const std::vector<std::string>& row : table) {
    std::string line = "  " + Pad(row[0], first_width);
    for (size_t i = 1; i < row.size(); ++i) {
      absl::StrAppend(&line, "  ", AlignedRight(row[i], std::max(table[0][i].size(), kPercentWidth)));
    }
    page.Line(&row == table.data() ? page.Paint(Style::kDim, line) : line);
  }
  page.Line("");
}

void AddLines(absl::string_view title, std::span<const CostlyLine> lines, Page& page) {
  if (lines.empty()) return;
  page.Line(absl::StrCat("  ", title, ":"));
  for (const CostlyLine& line : lines) {
    page.Line(absl::StrCat("  ", AlignedRight(Percent(line.share), kPercentWidth), "  ", page.Place(line.location)));
    for (const std::string& row : DetailsOf(line)) page.Line(page.Paint(Style::kDim, Pad("", kPercentWidth + 6) + row));
  }
  page.Line("");
}

}  // namespace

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
  if (!finding.why.empty()) page.Line("\n  Why:");
  for (const Reason& reason : finding.why) page.Bullet(reason.text + ".");
  page.Line("");
  for (const std::string& advice : Worded(finding.advice)) page.Paragraph(advice);
  page.Line("");
}

void AddWhereTimeGoes(const Pace& pace, Page& page) {
  const bool all = page.options().all_threads;
  page.Line(page.Paint(Style::kBold, StepHeadline(pace) + ":") + "\n");
  AddPaceTable(pace, page);
  AddLines(kLinesTitle, LinesShown(pace.lines, kLeastLineShown, all), page);
  AddLines(kOtherLinesTitle, LinesShown(pace.other_lines, kLeastOtherLineShown, all), page);
}

void AddComparison(const Comparison& comparison, Page& page) {
  constexpr size_t kWidth = 8;
  const bool grown = !comparison.phases.empty() || !comparison.lines.empty();
  page.Line(page.Paint(Style::kBold, ComparisonHeadline(comparison) + (grown ? ":" : ".")) + "\n");
  for (const auto& [phase, growth] : comparison.phases) {
    const auto [increase, range] = GrowthInWords(growth, comparison);
    page.Line(absl::StrCat("  ", AlignedRight(increase, kWidth), "  ", TitleOf(phase),
                           page.Paint(Style::kDim, ", " + range)));
  }
  if (!comparison.phases.empty()) page.Line("");
  for (const auto& [line, growth] : comparison.lines) {
    const auto [increase, range] = GrowthInWords(growth, comparison);
    page.Line(absl::StrCat("  ", AlignedRight(increase, kWidth), "  ", page.Place(line.location)));
    page.Line(page.Paint(Style::kDim, Pad("", kWidth + 6) + range));
  }
  if (!comparison.lines.empty()) page.Line("");
}

}  // namespace torchbpf
