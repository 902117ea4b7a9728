// A graph of all-of and any-of waits, and what in it can never proceed. It knows nothing of threads or locks.
#pragma once

#include <vector>

#include "absl/container/inlined_vector.h"

namespace torchbpf {

// Most nodes have one or two.
using Neighbours = absl::InlinedVector<int, 4>;
using Edges = std::vector<Neighbours>;

struct WaitGraph {
  enum class Kind {
    kGone,  // Never proceeds.
    kAll,   // Proceeds once all that it needs has, and so at once if it needs nothing.
    kAny,   // Proceeds once one of them has, or if it needs nothing.
  };

  std::vector<Kind> kinds;
  Edges needs;
};

// What remains after repeatedly removing whatever can still proceed.
std::vector<bool> StuckNodes(const WaitGraph& graph);

// The causes of that: each a gone node, or a strongly connected set that would be stuck even if all else went on.
// With all of them resolved, nothing is stuck.
std::vector<std::vector<int>> RootCauses(const WaitGraph& graph);

// The strongly connected components, among the nodes in `mask`, from which no edge leads to another such node.
std::vector<std::vector<int>> SinkComponents(const Edges& edges, const std::vector<bool>& mask);

Edges Reversed(const Edges& edges);

// `from` and all that can be reached from there through nodes in `mask`, nearest first.
std::vector<int> Reachable(const Edges& edges, const std::vector<int>& from, const std::vector<bool>& mask);

// For each node: whether it is in `from`, or can be reached from there.
std::vector<bool> ReachableSet(const Edges& edges, std::vector<int> from);

}  // namespace torchbpf
