#include "report/pace_html.h"

#include "base/text.h"
#include "report/flame_tree.h"
#include "report/markup.h"
#include "report/pace_rows.h"
#include "report/timeline_svg.h"

namespace torchbpf {
namespace {

std::string Table(const std::string& rows) { return rows.empty() ? "" : Tag("div", Tag("table", rows), "wide"); }

std::string CellsOf(const Frame& line) {
  return Tag("td", Escaped(Where(line))) +
         Tag("td", Escaped(line.source.empty() ? "in " + ShortName(line) : line.source));
}

std::string Phases(const Pace& pace) {
  std::string rows;
  for (const std::vector<std::string>& cells : PaceTable(pace, kMaxTableRows)) {
    std::string row;
    for (const std::string& cell : cells) row += Tag(rows.empty() || row.empty() ? "th" : "td", Escaped(cell));
    rows += Tag("tr", row);
  }
  return Table(rows);
}

std::string Lines(absl::string_view title, std::span<const CostlyLine> lines) {
  std::string rows;
  for (const CostlyLine& line : lines) {
    std::string details;
    for (const std::string& row : DetailsOf(line)) details += Tag("div", Escaped(row));
    rows += Tag("tr", Tag("th", Percent(line.share)) + CellsOf(line.location) + Tag("td", details));
  }
  return rows.empty() ? "" : Tag("h3", title) + Table(rows);
}

std::string Grown(const Comparison& comparison) {
  std::string rows;
  const auto add = [&](const Growth& growth, const std::string& cells) {
    const auto [increase, range] = GrowthInWords(growth, comparison);
    rows += Tag("tr", Tag("th", increase) + cells + Tag("td", range));
  };
  for (const auto& [phase, growth] : comparison.phases) add(growth, Tag("td", TitleOf(phase)) + Tag("td", ""));
  for (const auto& [line, growth] : comparison.lines) add(growth, CellsOf(line.location));
  return Tag("section", Tag("h2", ComparisonHeadline(comparison)) + Table(rows));
}

}  // namespace

std::string RenderPaceHtml(const Pace& pace, bool many_hosts, bool all_lines) {
  const std::string caveat = many_hosts ? Tag("p", "Each host's bars start with its own recording.", "aside") : "";
  const FlameTree flames(pace.profile, {.merge_ranks = pace.ranks.size() > kMostRanksApart});
  return absl::StrCat(
      pace.comparison ? Grown(*pace.comparison) : "",
      Tag("section", Tag("h2", StepHeadline(pace)) + Phases(pace) +
                         Lines(kLinesTitle, LinesShown(pace.lines, kLeastLineShown, all_lines)) +
                         Lines(kOtherLinesTitle, LinesShown(pace.other_lines, kLeastOtherLineShown, all_lines))),
      Tag("section", Tag("h2", "Timeline") + RenderTimelineSvg(pace) + caveat),
      Tag("section", Tag("h2", "Flame graph") + RenderFlameSvg(flames)));
}

}  // namespace torchbpf
