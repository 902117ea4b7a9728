#include <algorithm>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "report/flame_tree.h"

namespace torchbpf {

std::string RenderFolded(const FlameTree& tree) {
  std::vector<std::string> labels;
  std::vector<std::string> lines;
  for (const FlameNode& node : tree.nodes) {
    labels.push_back(absl::StrReplaceAll(tree.Label(node), {{";", "\\x3b"}}));
    const Nanos microseconds = (node.self_ns + 500) / 1000;
    if (microseconds == 0) continue;
    std::vector<absl::string_view> path;
    for (size_t at = labels.size() - 1; at != 0; at = tree.nodes[at].parent) path.emplace_back(labels[at]);
    lines.push_back(absl::StrCat(absl::StrJoin(path.rbegin(), path.rend(), ";"), " ", microseconds, "\n"));
  }
  std::ranges::sort(lines);
  return absl::StrJoin(lines, "");
}

}  // namespace torchbpf
