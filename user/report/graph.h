// The wait-for graph of one finding, with like threads folded: what the DOT and the HTML formats draw.
#pragma once

#include <set>
#include <string>
#include <utility>
#include <vector>

#include "report/rows.h"

namespace torchbpf {

struct Graph {
  explicit Graph(const Finding& finding);

  struct Node {
    Row row;                         // Empty for the GPU or the network.
    std::vector<std::string> lines;  // Printable: who, where, and for what it waits.
  };
  struct Edge {
    int from = 0;
    int to = 0;
    bool marked = false;  // On the cycle, or on the chain from a wait that has to end.

    auto operator<=>(const Edge&) const = default;
  };

  std::vector<Node> nodes;  // Culprits first, then the nearest waiters.
  std::set<Edge> edges;
  size_t left_out = 0;  // Threads for which there was no room.
};

std::string RenderDot(const Report& report);

}  // namespace torchbpf
