// The graph algorithms against an oracle that tries every subset of small random graphs.
#include "analysis/wait_graph.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <span>

namespace torchbpf {
namespace {

using Kind = WaitGraph::Kind;
using NodeSet = uint32_t;

bool Has(NodeSet set, int node) { return (set >> node & 1) != 0; }

NodeSet SetOf(std::span<const int> nodes) {
  NodeSet set = 0;
  for (const int node : nodes) set |= 1U << node;
  return set;
}

WaitGraph RandomGraph(std::mt19937& random) {
  WaitGraph graph;
  const uint32_t size = 1 + random() % 10;
  const uint32_t most_edges = 1 + random() % 4;
  for (uint32_t node = 0; node < size; ++node) {
    const uint32_t roll = random() % 12;
    std::vector<int> needs(roll < 2 ? 0 : 1 + random() % most_edges);
    for (int& need : needs) need = static_cast<int>(random() % size);
    graph.kinds.push_back(roll == 0 ? Kind::kGone : random() % 2 == 0 ? Kind::kAll : Kind::kAny);
    graph.needs.emplace_back(needs.begin(), needs.end());
  }
  return graph;
}

// Whether no member could proceed even if everything outside the set did.
bool BlocksItself(const WaitGraph& graph, NodeSet set) {
  for (int node = 0; node < std::ssize(graph.kinds); ++node) {
    if (!Has(set, node) || graph.kinds[node] == Kind::kGone) continue;
    const NodeSet needs = SetOf(graph.needs[node]);
    const bool blocked = graph.kinds[node] == Kind::kAll ? (needs & set) != 0 : needs != 0 && (needs & ~set) == 0;
    if (!blocked) return false;
  }
  return true;
}

NodeSet OracleStuck(const WaitGraph& graph, NodeSet resolved) {
  NodeSet stuck = 0;
  for (NodeSet set = 1; set < 1U << graph.kinds.size(); ++set) {
    if ((set & resolved) == 0 && BlocksItself(graph, set)) stuck |= set;
  }
  return stuck;
}

bool StronglyConnected(const WaitGraph& graph, NodeSet set) {
  for (NodeSet part = (set - 1) & set; part != 0; part = (part - 1) & set) {
    NodeSet needs = 0;
    for (int node = 0; node < std::ssize(graph.kinds); ++node) needs |= Has(part, node) ? SetOf(graph.needs[node]) : 0;
    if ((needs & set & ~part) == 0) return false;
  }
  return true;
}

TEST(WaitGraph, AgreesWithTheOracle) {
  int with_cycles = 0;
  int with_none = 0;
  for (uint32_t seed = 0; seed < 4000; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const WaitGraph graph = RandomGraph(random);
    const NodeSet expected = OracleStuck(graph, 0);
    const std::vector<bool> stuck = StuckNodes(graph);
    for (int node = 0; node < std::ssize(stuck); ++node) ASSERT_EQ(stuck[node], Has(expected, node)) << node;

    NodeSet blamed = 0;
    for (const std::vector<int>& cause : RootCauses(graph)) {
      const NodeSet set = SetOf(cause);
      ASSERT_EQ(set & blamed, 0U) << "a node is in two causes";
      ASSERT_TRUE(BlocksItself(graph, set)) << "a cause that is only a victim";
      ASSERT_TRUE(StronglyConnected(graph, set)) << "a bystander is blamed";
      blamed |= set;
      with_cycles += static_cast<int>(cause.size() > 1);
    }
    ASSERT_EQ(OracleStuck(graph, blamed), 0U) << "a cause is missing";
    with_none += static_cast<int>(expected == 0);
  }
  EXPECT_GT(with_cycles, 400);
  EXPECT_GT(with_none, 200);
}

TEST(WaitGraph, TakesAVeryLongCycle) {
  constexpr int kSize = 200'000;
  WaitGraph graph{std::vector(kSize, Kind::kAll)};
  for (int node = 0; node < kSize; ++node) graph.needs.push_back({(node + 1) % kSize});
  const auto causes = RootCauses(graph);
  ASSERT_EQ(causes.size(), 1U);
  EXPECT_EQ(causes[0].size(), kSize);
}

}  // namespace
}  // namespace torchbpf
