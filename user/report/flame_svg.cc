#include "absl/strings/str_format.h"
#include "report/flame_tree.h"
#include "report/markup.h"

namespace torchbpf {
namespace {

// flame.js lays the frames out again by the same measures.
constexpr double kWidth = 1200;
constexpr int kRowHeight = 17;
constexpr int kTop = 52;
constexpr double kCharacterWidth = 6.7;
constexpr double kLeastShare = 1e-4;
constexpr std::array kClasses = {"root", "user", "python", "native", "awaited"};

constexpr absl::string_view kFlameStyle =
#include "flame.css.inc"
    ;
constexpr absl::string_view kFlameScript =
#include "flame.js.inc"
    ;

std::string Time(Nanos time) {
  return time >= kSecond ? absl::StrFormat("%.2f s", static_cast<double>(time) / kSecond)
                         : absl::StrFormat("%.2f ms", static_cast<double>(time) / kMillisecond);
}

}  // namespace

std::string RenderFlameSvg(const FlameTree& tree) {
  const auto whole = static_cast<double>(std::max<Nanos>(tree.nodes[0].total_ns, 1));
  std::vector<double> lefts(tree.nodes.size());
  std::string frames;
  int depth = 0;
  for (size_t index = 0; index < tree.nodes.size(); ++index) {
    const FlameNode& node = tree.nodes[index];
    for (double left = lefts[index]; const auto& [name, child] : node.children) {
      lefts[child] = left;
      left += static_cast<double>(tree.nodes[child].total_ns) / whole;
    }
    const double share = static_cast<double>(node.total_ns) / whole;
    if (share < kLeastShare) continue;
    depth = std::max(depth, node.depth);
    const std::string label = tree.Label(node);
    const bool odd = !node.ranks.empty() && 2 * node.ranks.size() < tree.nodes[0].ranks.size();
    const auto room = static_cast<size_t>(std::max(share * kWidth - 6, 0.0) / kCharacterWidth);
    const int y = kTop + node.depth * kRowHeight;
    absl::StrAppendFormat(
        &frames,
        R"(<g class="frame %s%s" data-left="%.8f" data-share="%.8f" data-depth="%d" data-name="%s"><title>%s&#10;%s, %.2f%%</title>)"
        R"(<rect x="%.2f" y="%d" width="%.2f" height="%d" rx="2"/><text x="%.2f" y="%d">%s</text></g>)"
        "\n",
        kClasses.at(static_cast<size_t>(node.kind)), odd ? " odd" : "", lefts[index], share, node.depth, Escaped(label),
        Escaped(label), Time(node.total_ns), 100 * share, lefts[index] * kWidth, y, share * kWidth, kRowHeight - 1,
        lefts[index] * kWidth + 3, y + 12, room < 3 ? "" : Escaped(Shortened(label, room)));
  }
  const int height = kTop + (depth + 1) * kRowHeight + 8;
  return absl::StrFormat(
      R"svg(<svg xmlns="http://www.w3.org/2000/svg" id="flame" width="100%%" viewBox="0 0 %.0f %d" preserveAspectRatio="xMinYMin">
<style>%s</style><rect class="paper" width="100%%" height="100%%"/>
<text class="heading" x="4" y="20">%s</text><text id="flame-status" x="4" y="42">%s</text>
<foreignObject x="940" y="4" width="256" height="28"><input xmlns="http://www.w3.org/1999/xhtml" id="flame-search" type="search" placeholder="Search" aria-label="Search frames"/></foreignObject>
%s<script>//<![CDATA[
%s//]]></script></svg>
)svg",
      kWidth, height, kFlameStyle, Escaped(tree.title),
      frames.empty() ? "No thread waited." : "Click a frame to zoom, and the top one to go back.", frames,
      kFlameScript);
}

}  // namespace torchbpf
