#include "report/graph.h"

#include <algorithm>
#include <map>

#include "absl/strings/str_cat.h"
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
                                ? "waits for " + entry.waits_for + (row.varied ? ", or the like" : "")
                            : !entry.task.empty() ? "is in " + entry.task
                                                  : entry.state));
  return lines;
}

}  // namespace

Graph::Graph(const Finding& finding) {
  std::vector<Row> culprits;
  std::vector<Row> waiters = WaiterRows(finding.waiters);
  AppendFolded(finding.culprits, true, culprits);
  std::ranges::reverse(waiters);
  if (!finding.cause.empty()) {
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

  std::map<int, int> by_tid;
  std::map<int, int> by_pid;
  std::vector<int> ends;
  for (int index = 0; index < std::ssize(nodes); ++index) {
    if (nodes[index].row.culprit) ends.push_back(index);
    for (const Entry* entry : nodes[index].row.entries) {
      by_tid.emplace(entry->tid, index);
      by_pid.emplace(entry->pid, index);
    }
  }
  for (int from = 0; from < std::ssize(nodes); ++from) {
    const Row& row = nodes[from].row;
    std::set<int> targets;
    std::set<const Party*> lists;
    for (const Entry* entry : row.entries) {
      if (!lists.insert(entry->needs.begin()).second) continue;
      for (const Party& party : entry->needs) {
        const std::map<int, int>& index = party.kind == Party::Kind::kThread ? by_tid : by_pid;
        const auto found = index.find(party.kind == Party::Kind::kThread ? party.tid : party.pid);
        if (party.kind == Party::Kind::kGone && finding.kind == FindingKind::kAbandoned) {
          targets.insert(ends.begin(), ends.end());
        } else if (party.kind != Party::Kind::kOutside && found != index.end()) {
          targets.insert(found->second);
        }
      }
    }
    // In a mismatch, and where the calls agree, a rank waits for no thread in particular.
    if (targets.empty() && !row.culprit) targets.insert(ends.begin(), ends.end());
    for (const int to : targets) {
      if (row.culprit && finding.kind != FindingKind::kDeadlock) continue;
      edges.insert(
          {from, to,
           finding.kind == FindingKind::kDeadlock ? row.culprit && nodes[to].row.culprit : row.first().must_end});
    }
  }
}

}  // namespace torchbpf
