#include "report/graph.h"

#include <algorithm>
#include <map>

#include "absl/strings/str_cat.h"
#include "report/edges.h"
#include "report/terminal.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxCulpritRows = 16;
constexpr size_t kMaxWaiterRows = 40;

std::vector<std::string> LinesOf(const Row& row) {
  const Entry& entry = row.first();
  std::vector<std::string> lines = {row.Label()};
  if (entry.location) {
    const Frame& frame = Telling(entry);
    lines.push_back(absl::StrCat(Where(frame), "  ", Printable(frame.source.empty() ? frame.function : frame.source)));
  }
  lines.push_back(Printable(!entry.waits_for.empty()
                                ? absl::StrCat("waits for ", entry.waits_for, row.varied ? ", or the like" : "")
                            : !entry.task.empty() ? absl::StrCat("is in ", entry.task)
                                                  : entry.state.str()));
  return lines;
}

// For each node, those that some entry of it needs.
std::vector<std::set<int>> TargetsOfNodes(const Finding& finding, const std::vector<Graph::Node>& nodes) {
  std::map<const Entry*, int> node_of;
  for (int index = 0; index < std::ssize(nodes); ++index) {
    for (const Entry* entry : nodes[index].row.entries) node_of[entry] = index;
  }
  const auto drawn = [&](const std::vector<const Entry*>& entries) {
    std::set<int> indices;
    for (const Entry* entry : entries) {
      if (const auto node = node_of.find(entry); node != node_of.end()) indices.insert(node->second);
    }
    return indices;
  };
  std::vector<std::set<int>> targets(nodes.size());
  for (const WaitEdge& edge : EdgesOf(finding)) {
    if (!edge.direct) continue;
    const std::set<int> to = drawn(edge.to);
    for (const int from : drawn(edge.from)) targets[from].insert(to.begin(), to.end());
  }
  return targets;
}

}  // namespace

Graph::Graph(const Finding& finding) {
  std::vector<Row> culprits;
  std::vector<Row> waiters = WaiterRows(finding.waiters);
  AppendFolded(finding.culprits, true, culprits);
  std::ranges::reverse(waiters);
  if (!finding.cause.empty() && finding.culprits.empty()) {
    nodes.push_back({{.culprit = true}, {finding.cause == "device" ? "the GPU, the network or NCCL" : "the network"}});
  }
  for (const auto& [rows, limit] : {std::pair(&culprits, kMaxCulpritRows), {&waiters, kMaxWaiterRows}}) {
    for (const Row& row : *rows) {
      if (nodes.size() < limit) {
        nodes.push_back({row, LinesOf(row)});
      } else {
        left_out += row.entries.size();
      }
    }
  }

  std::set<int> ends;
  for (int index = 0; index < std::ssize(nodes); ++index) {
    if (nodes[index].row.culprit) ends.insert(index);
  }
  const bool deadlock = finding.kind == FindingKind::kDeadlock;
  const std::vector<std::set<int>> targets = TargetsOfNodes(finding, nodes);
  for (int from = 0; from < std::ssize(nodes); ++from) {
    const Row& row = nodes[from].row;
    if (row.culprit && !deadlock) continue;
    // In a mismatch, and where the calls agree, a rank waits for no thread in particular.
    for (const int to : targets[from].empty() && !row.culprit ? ends : targets[from]) {
      edges.insert({from, to, deadlock ? row.culprit && nodes[to].row.culprit : row.first().must_end});
    }
  }
}

}  // namespace torchbpf
