// The rules by which snapshots are merged, on hosts of one rank each.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "base/host_list.h"
#include "cluster/merge.h"
#include "job_builder.h"
#include "snapshot/snapshot_file.h"

namespace torchbpf {
namespace {

using testing::ElementsAre;

// Its rank is pid 100, as on every host.
struct Node : JobBuilder {
  Node(std::string name, int own_rank, const StoreId& store = StoreId::Tcp("master", 29500))
      : host(std::move(name)), rank(own_rank) {
    Runs(100);
    inspection.ranks = {{store, rank, Rank::State::kLive, 100}};
    inspection.groups = {{.job = store, .name = "0", .ranks = {0, 1}, .members = {{rank, 4}}, .meshed = true}};
  }

  Node& WaitsIn(int64_t sequence) {
    const Operation operation{CollectiveKind::kAllReduce, sequence};
    inspection.groups[0].members = {{.rank = rank, .issued = sequence, .pending = {operation}}};
    Locks(100, {}).in_group = GroupWait{0, rank, operation};
    return *this;
  }

  Node& ConnectsTo(const std::string& peer, uint64_t sent = 0, uint64_t received = 0) {
    inspection.connections.push_back({100, host + ":40000", peer + ":40000", Connection::Use::kRanks, sent, received});
    return *this;
  }

  std::string host;
  int rank;
};

// Such as "stall b <- a; rank_unseen". Any order of the snapshots has to give the same.
std::string Judge(const std::vector<Node>& nodes) {
  std::vector<Snapshot> snapshots;
  for (const Node& node : nodes) {
    const Snapshot snapshot{
        node.host, static_cast<int64_t>(snapshots.size()) * 300, kThreshold, {node.inspection, node.inspection}};
    snapshots.push_back(ParseSnapshot(SerializeSnapshot(snapshot)).value());
  }
  std::set<std::string> verdicts;
  for (size_t turn = 0; turn < snapshots.size(); ++turn) {
    std::rotate(snapshots.begin(), snapshots.begin() + 1, snapshots.end());
    const Report report = Analyze(Merge(snapshots, kThreshold), kThreshold);
    const auto hosts = [](std::string* text, const Entry& entry) { *text += entry.host_pid == 100 ? entry.host : "?"; };
    std::multiset<std::string> parts;
    for (const Finding& finding : report.findings) {
      parts.insert(absl::StrCat(NameOf(finding.kind), " ", absl::StrJoin(finding.culprits, ",", hosts), " <- ",
                                absl::StrJoin(finding.waiters, ",", hosts)));
    }
    for (const Gap& gap : report.gaps) parts.insert(absl::StrCat(gap.code.name(), gap.could_hide_finding ? "!" : ""));
    verdicts.insert(absl::StrJoin(parts, "; "));
  }
  return absl::StrJoin(verdicts, " OR ");
}

TEST(Merging, FollowsTheChainToAnotherHost) {
  EXPECT_EQ(Judge({Node("a", 0).WaitsIn(5), Node("b", 1)}), "stall b <- a");
}

TEST(Merging, FindsTheLateRankAmongUnevenlySpacedOnes) {
  std::vector<Node> nodes = {Node("a", 1).WaitsIn(5), Node("b", 3).WaitsIn(5), Node("c", 4), Node("d", 5).WaitsIn(5)};
  for (Node& node : nodes) node.inspection.groups[0].ranks = {1, 3, 4, 5};
  EXPECT_THAT(Judge(nodes), testing::MatchesRegex("stall c <- .,.,."));
}

TEST(Merging, KeepsApartTwoGroupsThatDifferOnlyInAMiddleRank) {
  std::vector<Snapshot> snapshots;
  for (Node node : {Node("a", 1), Node("b", 2)}) {
    node.inspection.groups[0].ranks = {0, node.rank, 3};
    snapshots.push_back({node.host, 0, kThreshold, {node.inspection, node.inspection}});
  }
  const Inspection merged = Merge(snapshots, kThreshold).inspections[1];
  ASSERT_EQ(merged.groups.size(), 2);
  EXPECT_EQ(merged.groups[0].job, merged.groups[1].job);
}

TEST(Merging, JoinsAStoreThatItsOwnHostKnowsAsLoopback) {
  Node first("a", 0, StoreId::Loopback(29500, "net:[1]"));
  EXPECT_EQ(Judge({first.WaitsIn(5), Node("b", 1)}), "rank_unseen!; rank_unseen!");
  EXPECT_EQ(Judge({first.ConnectsTo("b"), Node("b", 1).ConnectsTo("a")}), "stall b <- a");
}

TEST(Merging, KeepsApartTwoJobsOfOneName) {
  const std::vector<Node> nodes = {Node("a", 0).WaitsIn(5).ConnectsTo("b"), Node("d", 1).ConnectsTo("c"),
                                   Node("c", 0).ConnectsTo("d"), Node("b", 1).ConnectsTo("a")};
  EXPECT_EQ(Judge(nodes), "stall b <- a");
  EXPECT_EQ(Judge({nodes[0], nodes[1]}), "rank_unseen!; rank_unseen!");
}

TEST(Merging, KeepsApartTwoSlurmJobs) {
  std::vector<Node> nodes = {Node("a", 0).WaitsIn(5), Node("b", 1)};
  nodes[0].inspection.processes[0].slurm_job = "7";
  nodes[1].inspection.processes[0].slurm_job = "8";
  EXPECT_EQ(Judge(nodes), "rank_unseen!; rank_unseen!");
}

TEST(Merging, TakesTheNewestOfOneHost) {
  Node later("a", 0);
  later.inspection.time_ns += kSecond;
  EXPECT_EQ(Judge({later, Node("a", 0).WaitsIn(5), Node("b", 1)}), "");
}

TEST(Merging, TellsARankThatIsAheadFromASnapshotThatIsLater) {
  const Node early = Node("a", 0).WaitsIn(5).ConnectsTo("b", 100, 100);
  EXPECT_THAT(Judge({early, Node("b", 1).WaitsIn(6).ConnectsTo("a", 100, 100)}), testing::StartsWith("mismatch"));
  EXPECT_EQ(Judge({early, Node("b", 1).WaitsIn(6).ConnectsTo("a", 200, 200)}), "snapshots_apart!");
}

TEST(Merging, IgnoresNcclsSignsOfLifeToARankThatHasNoCommunicatorAnyMore) {
  Node waiter = Node("a", 0).WaitsIn(5).ConnectsTo("b", 200, 200);
  waiter.inspection.devices = {{.pid = 100}};
  EXPECT_EQ(Judge({waiter, Node("b", 1).ConnectsTo("a", 100, 100)}), "stall b <- a");
}

TEST(Merging, TellsALaterSnapshotOfAGpuJobByItsCounts) {
  std::vector<Node> nodes = {Node("a", 0).WaitsIn(5), Node("b", 1)};
  for (Node& node : nodes) node.inspection.groups[0].on_device = true;
  nodes[1].inspection.groups[0].members[0].issued = 5;
  EXPECT_EQ(Judge(nodes), "stall  <- a");
  nodes[1].inspection.groups[0].members[0].issued = 50;
  EXPECT_EQ(Judge(nodes), "snapshots_apart");
}

TEST(Merging, GivesOneFindingForALinkThatHoldsUpTwoGroups) {
  std::vector<Node> nodes = {Node("a", 0), Node("b", 1), Node("c", 2), Node("d", 3)};
  for (Node& node : nodes) {
    node.WaitsIn(5).ConnectsTo(nodes[node.rank ^ 1].host).inspection.connections[0].unanswered = true;
    node.inspection.groups[0].name = absl::StrCat("pair ", node.rank / 2);
    node.inspection.groups[0].ranks = {node.rank & 2, node.rank | 1};
  }
  EXPECT_THAT(Judge(nodes), testing::MatchesRegex("stall  <- .,.,.,."));
}

TEST(Merging, BlamesAnUnjoinedRankOnlyIfThereIsJustOne) {
  Node joining = Node("a", 0).WaitsIn(0);
  joining.inspection.resources[0].in_group->joining = true;
  std::vector<Node> nodes = {joining, Node("b", 1), Node("c", 1)};
  for (Node* late : {&nodes[1], &nodes[2]}) {
    late->inspection.ranks.clear();
    late->inspection.groups.clear();
    late->inspection.processes[0].claim = Claim{1, StoreId::Tcp("master", 29500)};
  }
  EXPECT_EQ(Judge(nodes), "rank_unseen!");
  nodes[2].inspection.processes[0].claim->job = StoreId::Tcp("other", 29500);
  EXPECT_EQ(Judge(nodes), "stall b <- a");
}

TEST(Ranks, ComeBackFromAFileAsTheyWere) {
  Node node("a", 0);
  const std::vector<int> ranks = {0, 1, 2, 3, 4, 5, 9, 8, 16, 24, 32, 40, 48, 7, 7};
  node.inspection.groups[0].ranks = ranks;
  const std::string text = SerializeSnapshot({"a", 0, kThreshold, {node.inspection, node.inspection}});
  EXPECT_THAT(text, testing::HasSubstr("[[0,6,1],9,[8,6,8],7,7]"));
  EXPECT_TRUE(std::ranges::equal(ParseSnapshot(text)->inspections[0].groups[0].ranks, ranks));
}

TEST(HostLists, AreSlurms) {
  EXPECT_THAT(*ExpandHostList("login,gpu[08-10,7] r[1-2]n[0-1].x,login"),
              ElementsAre("login", "gpu08", "gpu09", "gpu10", "gpu7", "r1n0.x", "r1n1.x", "r2n0.x", "r2n1.x"));
  for (const char* bad :
       {"", "a[", "a]", "a[]", "a[2-1]", "a[x]", "-oProxyCommand", "a;b", "../a", "a[1-999][1-999]"}) {
    EXPECT_FALSE(ExpandHostList(bad).ok()) << bad;
  }
}

}  // namespace
}  // namespace torchbpf
