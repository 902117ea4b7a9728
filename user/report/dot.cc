#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "base/text.h"
#include "report/graph.h"
#include "report/markup.h"
#include "report/pace_rows.h"
#include "report/terminal.h"
#include "torchbpf/names.h"

namespace torchbpf {
namespace {

constexpr size_t kLineWidth = 90;

// Graphviz expands entities, and its own escapes such as \N, even in a quoted string.
std::string Quoted(const std::vector<std::string>& lines) {
  std::string text;
  for (const std::string& line : lines) {
    absl::StrAppend(&text,
                    absl::StrReplaceAll(
                        Shortened(Printable(line), kLineWidth),
                        {{"\\", "\\\\"}, {"\"", "\\\""}, {"&", "&amp;"}, {"\xef\xbf\xbe", "?"}, {"\xef\xbf\xbf", "?"}}),
                    "\\l");
  }
  return absl::StrCat("\"", text, "\"");
}

}  // namespace

std::string RenderDot(const Report& report) {
  std::vector<std::string> notes;
  if (report.findings.empty()) {
    const std::string state = absl::AsciiStrToUpper(NameOf(report.progress.state));
    notes.push_back((report.pace ? PaceHeadline(report) : absl::StrCat(state, ": ", Headline(report))) + ".");
  }
  for (const Gap& gap : report.gaps) {
    if (gap.could_hide_finding) notes.push_back(GapText(report, gap) + (gap.command.empty() ? "" : ": " + gap.command));
  }
  std::string text = absl::StrCat("digraph torchbpf {\n  label=", Quoted(notes),
                                  ";\n  fontname=sans; node [shape=box, fontname=monospace, fontsize=10];\n");
  for (int number = 0; const Finding& finding : report.findings) {
    const Graph graph(finding);
    std::vector<std::string> title = {absl::StrCat(absl::AsciiStrToUpper(NameOf(finding.kind)), ": ", finding.summary)};
    if (graph.left_out > 0) title.push_back(Count(graph.left_out, "more thread") + " not drawn");
    const std::string prefix = absl::StrCat("f", ++number, "n");
    absl::StrAppend(&text, "  subgraph cluster_", number, " {\n    label=", Quoted(title), ";\n");
    for (int index = 0; const Graph::Node& node : graph.nodes) {
      absl::StrAppend(&text, "    ", prefix, index++, " [label=", Quoted(node.lines),
                      node.row.culprit ? ", color=red, penwidth=2" : "", "];\n");
    }
    for (const Graph::Edge& edge : graph.edges) {
      absl::StrAppend(&text, "    ", prefix, edge.from, " -> ", prefix, edge.to,
                      edge.marked ? " [color=red, penwidth=2]" : "", ";\n");
    }
    text += "  }\n";
  }
  return text + "}\n";
}

}  // namespace torchbpf
