#include "analysis/wait_graph.h"

#include <algorithm>

#include "base/id_set.h"

namespace torchbpf {
namespace {

std::vector<bool> StuckUnless(const WaitGraph& graph, const Edges& needed_by, const std::vector<bool>& resolved) {
  const size_t size = graph.kinds.size();
  std::vector<bool> stuck(size, true);
  std::vector<size_t> missing(size);
  std::vector<int> proceeding;
  for (size_t node = 0; node < size; ++node) {
    missing[node] = graph.kinds[node] == WaitGraph::Kind::kAny ? 1 : graph.needs[node].size();
    if (resolved[node] || (graph.kinds[node] != WaitGraph::Kind::kGone && graph.needs[node].empty())) {
      stuck[node] = false;
      proceeding.push_back(static_cast<int>(node));
    }
  }
  while (!proceeding.empty()) {
    const int node = proceeding.back();
    proceeding.pop_back();
    for (const int waiter : needed_by[node]) {
      if (!stuck[waiter] || --missing[waiter] > 0) continue;
      stuck[waiter] = false;
      proceeding.push_back(waiter);
    }
  }
  return stuck;
}

// Without recursion: a chain of waits can be as long as the job has threads.
std::vector<int> FinishingOrder(const Edges& edges, const std::vector<bool>& mask) {
  std::vector<int> order;
  std::vector<bool> unvisited = mask;
  std::vector<std::pair<int, size_t>> path;
  for (size_t start = 0; start < edges.size(); ++start) {
    if (unvisited[start]) path.emplace_back(start, 0);
    unvisited[start] = false;
    while (!path.empty()) {
      auto& [node, next] = path.back();
      if (next == edges[node].size()) {
        order.push_back(node);
        path.pop_back();
      } else if (const int target = edges[node][next++]; unvisited[target]) {
        unvisited[target] = false;
        path.emplace_back(target, 0);
      }
    }
  }
  return order;
}

}  // namespace

Edges Reversed(const Edges& edges) {
  Edges reversed(edges.size());
  for (size_t node = 0; node < edges.size(); ++node) {
    for (const int target : edges[node]) reversed[target].push_back(static_cast<int>(node));
  }
  return reversed;
}

std::vector<int> Reachable(const Edges& edges, const std::vector<int>& from, const std::vector<bool>& mask) {
  std::vector<int> found = from;
  IdSet seen(from);
  for (size_t i = 0; i < found.size(); ++i) {
    for (const int target : edges[found[i]]) {
      if (mask[target] && seen.Add(target)) found.push_back(target);
    }
  }
  return found;
}

std::vector<bool> ReachableSet(const Edges& edges, std::vector<int> from) {
  std::vector<bool> reached(edges.size());
  while (!from.empty()) {
    const int node = from.back();
    from.pop_back();
    if (!reached[node]) from.insert(from.end(), edges[node].begin(), edges[node].end());
    reached[node] = true;
  }
  return reached;
}

std::vector<bool> StuckNodes(const WaitGraph& graph) {
  return StuckUnless(graph, Reversed(graph.needs), std::vector<bool>(graph.kinds.size()));
}

// Kosaraju's algorithm.
std::vector<std::vector<int>> SinkComponents(const Edges& edges, const std::vector<bool>& mask) {
  const std::vector<int> order = FinishingOrder(Reversed(edges), mask);
  std::vector<bool> unassigned = mask;
  std::vector<std::vector<int>> sinks;
  for (auto start = order.rbegin(); start != order.rend(); ++start) {
    if (!unassigned[*start]) continue;
    const std::vector<int> component = Reachable(edges, {*start}, unassigned);
    const auto leaves = [&](int node) {
      return std::ranges::any_of(edges[node], [&](int target) { return mask[target] && !unassigned[target]; });
    };
    if (std::ranges::none_of(component, leaves)) sinks.push_back(component);
    for (const int node : component) unassigned[node] = false;
  }
  std::ranges::sort(sinks);
  return sinks;
}

std::vector<std::vector<int>> RootCauses(const WaitGraph& graph) {
  const Edges needed_by = Reversed(graph.needs);
  std::vector<bool> resolved(graph.kinds.size());
  std::vector<std::vector<int>> causes;
  while (true) {
    // A cycle that also waits for another is found once that other one is out of the way.
    const std::vector<std::vector<int>> sinks = SinkComponents(graph.needs, StuckUnless(graph, needed_by, resolved));
    if (sinks.empty()) return causes;
    for (const std::vector<int>& sink : sinks) {
      for (const int node : sink) resolved[node] = true;
      causes.push_back(sink);
    }
  }
}

}  // namespace torchbpf
