#include "report/graph_svg.h"

#include <algorithm>
#include <map>

#include "absl/strings/str_format.h"
#include "report/markup.h"

namespace torchbpf {
namespace {

constexpr int kBoxWidth = 470;
constexpr int kBoxHeight = 64;
constexpr int kGap = 40;
constexpr int kLineHeight = 17;
constexpr size_t kCharacters = 62;

struct Point {
  int x = 0;
  int y = 0;
};

// Culprits at the bottom, and each waiter a row above the nearest that it waits for.
std::vector<int> Levels(const Graph& graph) {
  std::vector<int> levels(graph.nodes.size(), -1);
  // A long cycle is a column, which stays within the page where a row would not.
  const auto culprits = std::ranges::count_if(graph.nodes, [](const Graph::Node& node) { return node.row.culprit; });
  for (int i = 0; i < culprits; ++i) levels[i] = culprits > 2 ? static_cast<int>(culprits) - 1 - i : 0;
  for (int level = 0; level < std::ssize(levels); ++level) {
    for (const Graph::Edge& edge : graph.edges) {
      if (levels[edge.to] == level && levels[edge.from] < 0) levels[edge.from] = level + 1;
    }
  }
  std::ranges::replace(levels, -1, 1);
  // One that also waits for a thread on its own row goes above that, as a launcher does.
  for (size_t round = 0; round < levels.size(); ++round) {
    for (const Graph::Edge& edge : graph.edges) {
      const bool nearer = edge.to < edge.from && !graph.nodes[edge.from].row.culprit;
      if (nearer) levels[edge.from] = std::max(levels[edge.from], levels[edge.to] + 1);
    }
  }
  return levels;
}

std::string PathBetween(Point from, Point to) {
  constexpr int kMiddle = kBoxWidth / 2;
  if (from.y == to.y) {  // Around a cycle: one way over the boxes, and back under them.
    const bool over = from.x < to.x;
    const int y = over ? from.y : from.y + kBoxHeight;
    const int bend = y + (over ? -kGap : kGap);
    const int shift = from.x == to.x ? kGap : 0;
    return absl::StrFormat("M%d %dC%d %d %d %d %d %d", from.x + kMiddle + shift, y, from.x + kMiddle + shift, bend,
                           to.x + kMiddle - shift, bend, to.x + kMiddle - shift, y);
  }
  if (to.y - from.y == kBoxHeight + kGap) {
    return absl::StrFormat("M%d %dL%d %d", from.x + kMiddle, from.y + kBoxHeight, to.x + kMiddle, to.y);
  }
  // Past the rows between: down on the left, and up on the right.
  const bool up = to.y < from.y;
  if (up) {
    from.x += kBoxWidth;
    to.x += kBoxWidth;
  }
  const int side = up ? std::max(from.x, to.x) + kGap : std::min(from.x, to.x) - kGap;
  return absl::StrFormat("M%d %dC%d %d %d %d %d %d", from.x, from.y + kBoxHeight / 2, side, from.y + kBoxHeight / 2,
                         side, to.y + kBoxHeight / 2, to.x, to.y + kBoxHeight / 2);
}

}  // namespace

std::string RenderGraphSvg(const Graph& graph, const std::string& prefix) {
  if (graph.nodes.empty()) return "";
  const std::vector<int> levels = Levels(graph);
  std::map<int, int> sizes;
  for (const int level : levels) ++sizes[level];
  const int columns = std::ranges::max_element(sizes, {}, &std::pair<const int, int>::second)->second;
  std::map<int, int> filled;
  std::vector<Point> places;
  places.reserve(levels.size());
  for (const int level : levels) {
    const auto row = static_cast<int>(std::distance(sizes.upper_bound(level), sizes.end()));
    places.push_back({kGap + (columns - sizes[level] + 2 * filled[level]++) * (kBoxWidth + kGap) / 2,
                      kGap + row * (kBoxHeight + kGap)});
  }
  std::string text =
      absl::StrFormat(R"(<svg class="graph" width="%d" height="%d">)", columns * (kBoxWidth + kGap) + kGap,
                      static_cast<int>(sizes.size()) * (kBoxHeight + kGap) + kGap);
  for (const char* kind : {"plain", "marked"}) {
    absl::StrAppendFormat(
        &text,
        R"(<marker id="%s%s" class="%s" viewBox="0 0 8 8" refX="8" refY="4" markerWidth="10" markerHeight="10" markerUnits="userSpaceOnUse" orient="auto"><polygon points="0,0 8,4 0,8"/></marker>)",
        prefix, kind, kind);
  }
  for (const Graph::Edge& edge : graph.edges) {
    const char* kind = edge.marked ? "marked" : "plain";
    absl::StrAppendFormat(&text, R"svg(<path class="%s" d="%s" marker-end="url(#%s%s)"/>)svg", kind,
                          PathBetween(places[edge.from], places[edge.to]), prefix, kind);
  }
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    const Graph::Node& node = graph.nodes[i];
    absl::StrAppendFormat(
        &text, R"svg(<g class="node%s" transform="translate(%d %d)"%s><rect width="%d" height="%d" rx="6"/>)svg",
        node.row.culprit ? " culprit" : "", places[i].x, places[i].y,
        node.row.entries.empty() ? "" : absl::StrFormat(R"( tabindex="0" data-panel="%s%d")", prefix, i), kBoxWidth,
        kBoxHeight);
    for (int line = 0; const std::string& words : node.lines) {
      absl::StrAppendFormat(&text, R"(<text x="10" y="%d">%s</text>)", 2 + ++line * kLineHeight,
                            Escaped(Shortened(words, kCharacters)));
    }
    text += "</g>\n";
  }
  return text + "</svg>";
}

}  // namespace torchbpf
