#include "report/timeline_svg.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "report/markup.h"
#include "report/pace_rows.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxBars = 32;
constexpr double kLeft = 90;
constexpr double kBarWidth = 1100;
constexpr int kBarHeight = 22;
constexpr int kBarsTop = 28;
constexpr int kLegendWidth = 120;
constexpr int kTicks = 4;
// Enough to see a pattern, and few enough to see each step.
constexpr double kStepsShown = 24;
constexpr double kLeastWidth = 0.2;

}  // namespace

std::string RenderTimelineSvg(const Pace& pace) {
  std::vector<const RankPace*> ranks;
  for (const RankPace& rank : pace.ranks) ranks.push_back(&rank);
  if (ranks.empty()) return "";
  if (ranks.size() > kMaxBars) {
    std::ranges::stable_sort(ranks, {}, [](const RankPace* rank) {
      return rank->ShareOf(TimeColumn::kCollectives) + rank->ShareOf(TimeColumn::kGpu);
    });
    ranks.resize(kMaxBars);
  }
  double shown_ns = std::max(static_cast<double>(pace.duration_ns), 1.0);
  if (ranks[0]->steps_per_second) shown_ns = std::min(shown_ns, kStepsShown * kSecond / *ranks[0]->steps_per_second);

  std::string shapes;
  for (size_t column = 0; column < kPhases; ++column) {
    const double x = kLeft + static_cast<double>(column * kLegendWidth);
    absl::StrAppendFormat(&shapes, R"(<rect class="phase%d" x="%.0f" width="12" height="12" y="4"/>)", column, x);
    absl::StrAppendFormat(&shapes, R"(<text x="%.0f" y="15">%s</text>)", x + 16, kPhaseTitles.at(column));
  }
  int y = kBarsTop;
  for (const RankPace* rank : ranks) {
    absl::StrAppendFormat(&shapes, "\n<text y=\"%d\">%s</text>", y + 14, Escaped(rank->entry.label));
    for (const Stretch& stretch : rank->stretches) {
      const double x = kBarWidth * static_cast<double>(stretch.start_ns) / shown_ns;
      const double width = std::min(kBarWidth * static_cast<double>(stretch.duration_ns) / shown_ns, kBarWidth - x);
      if (width < kLeastWidth) continue;
      absl::StrAppendFormat(
          &shapes,
          R"(<rect class="phase%d" x="%.1f" y="%d" width="%.1f" height="%d"><title>%s: %s, %.1f ms&#10;%s</title></rect>)",
          static_cast<int>(stretch.phase), kLeft + x, y, width, kBarHeight - 3, TitleOf(stretch.phase),
          RowOf(stretch.use).doing, static_cast<double>(stretch.duration_ns) / kMillisecond, Escaped(stretch.place));
    }
    y += kBarHeight;
  }
  for (int tick = 0; tick <= kTicks; ++tick) {
    absl::StrAppendFormat(&shapes, R"(<text x="%.0f" y="%d" text-anchor="%s">%.2f s</text>)",
                          kLeft + kBarWidth * tick / kTicks, y + 12, tick == kTicks ? "end" : "start",
                          shown_ns * tick / kTicks / kSecond);
  }
  return absl::StrFormat(R"(<svg class="timeline" width="100%%" viewBox="0 0 %.0f %d">%s</svg>)", kLeft + kBarWidth,
                         y + 18, shapes);
}

}  // namespace torchbpf
