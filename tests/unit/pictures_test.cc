#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <numeric>

#include "analysis/profile.h"
#include "job_builder.h"
#include "report/flame_tree.h"
#include "report/graph.h"
#include "report/html.h"

namespace torchbpf {
namespace {

using testing::HasSubstr;
using testing::Not;

// All but rank 617 wait in one collective.
Snapshot ThousandRanks() {
  std::vector<int> world(1000);
  std::iota(world.begin(), world.end(), 0);
  Inspection inspection{.time_ns = kLong, .groups = {{.name = "0", .ranks = world}}};
  for (int rank = 0; rank < 1000; ++rank) {
    const int pid = 1000 + rank;
    const bool late = rank == 617;
    const Operation operation{CollectiveKind::kAllReduce, 5};
    inspection.processes.push_back({.pid = pid});
    inspection.ranks.push_back({.rank = rank, .pid = pid});
    inspection.groups[0].members.push_back(
        {rank, late ? 4 : 5, 0, late ? std::vector<Operation>() : std::vector{operation}});
    const Frame frame{.function = late ? "load" : "step", .file = "train.py", .line = 7, .python = true, .user = true};
    inspection.threads.push_back({.pid = pid,
                                  .tid = pid,
                                  .name = "main",
                                  .state = ThreadState::kSleeping,
                                  .asleep_ns = kLong,
                                  .stack = std::make_shared<std::vector<Frame>>(1, frame)});
    if (late) continue;
    inspection.threads.back().wait = {
        .resource = static_cast<int>(inspection.resources.size()), .must_end = true, .age_ns = kLong};
    inspection.resources.push_back({.key = absl::StrCat(pid),
                                    .kind = WaitKind::kCollective,
                                    .what = "all_reduce",
                                    .in_group = GroupWait{0, rank, operation}});
  }
  return {.threshold_ns = kThreshold, .inspections = {inspection, inspection}};
}

TEST(Pictures, AThousandRanksFoldIntoTwoBoxesAndTheOddOneIsNamed) {
  const Snapshot snapshot = ThousandRanks();
  const Report report = Analyze(snapshot, kThreshold);
  const Graph graph(report.findings.at(0));
  EXPECT_EQ(graph.nodes.size(), 2);
  EXPECT_EQ(graph.edges, (std::set<Graph::Edge>{{1, 0, true}}));
  const std::string page = RenderHtml(report, ProfileOf(snapshot, true), "", false);
  EXPECT_LT(page.size(), 20'000);
  EXPECT_THAT(page, HasSubstr("load (train.py:7) {rank 617 / not ranks 0-616,618-999}"));
  EXPECT_THAT(page, HasSubstr("<th>rank 617</th>\n<td class=\"odd\">not reached"));
}

TEST(Pictures, OnlyTheCycleOfADeadlockIsMarked) {
  JobBuilder job;
  job.Locks(101, {ByThread(102)}).what = "a";
  job.Locks(102, {ByThread(101)}).what = "b\"\\N&lt;\n";
  job.Locks(100, {ByThread(101)});
  const Report report = Analyze(job.inspection, job.inspection, kThreshold);
  EXPECT_EQ(std::ranges::count(Graph(report.findings.at(0)).edges, true, &Graph::Edge::marked), 2);
  EXPECT_THAT(RenderDot(report), HasSubstr(R"(waits for b\"\\N&amp;lt;\\x0a\l")"));
  EXPECT_THAT(RenderDot({.gaps = {{GapCode::kRankUnseen, "something", 0, true}}}),
              HasSubstr("Could not see: something"));
  EXPECT_THAT(RenderHtml({}, {}, "", false), Not(HasSubstr("could be hidden")));
}

}  // namespace
}  // namespace torchbpf
