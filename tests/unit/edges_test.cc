// The edges of a finding, and the ids by which the JSON names their ends.
#include "report/edges.h"

#include <gmock/gmock.h>

#include "job_builder.h"
#include "report/json.h"

namespace torchbpf {
namespace {

// Such as "100,101 > 102".
std::vector<std::string> EdgesInWords(const Finding& finding) {
  const auto tid = [](std::string* text, const Entry* entry) {
    absl::StrAppend(text, entry->tid, entry->gone ? " gone" : "");
  };
  std::vector<std::string> words;
  for (const WaitEdge& edge : EdgesOf(finding)) {
    words.push_back(absl::StrCat(absl::StrJoin(edge.from, ",", tid), edge.direct ? " > " : " ~ ",
                                 absl::StrJoin(edge.to, ",", tid)));
  }
  return words;
}

TEST(FindingEdges, FollowTheCycleAndTheChainBehindIt) {
  JobBuilder job;
  job.Locks(101, {ByThread(102)});
  job.Locks(102, {ByThread(101)});
  job.Locks(100, {ByThread(101)});
  job.Locks(200, {ByThread(100)});
  EXPECT_THAT(EdgesInWords(Analyze(job.inspection, job.inspection, kThreshold).findings.at(0)),
              testing::UnorderedElementsAre("200 > 100", "100,102 > 101", "101 > 102"));
}

TEST(FindingEdges, TellAThreadThatAForkLeftBehindFromItsOriginal) {
  const Finding finding{.culprits = {{.pid = 100, .tid = 101, .gone = true}},
                        .waiters = {{.pid = 100, .tid = 101, .needs = {ByProcess(200)}},
                                    {.pid = 200, .tid = 200, .needs = {ByGone(101)}}}};
  EXPECT_THAT(EdgesInWords(finding), testing::ElementsAre("101 > 200", "200 > 101 gone"));
  EXPECT_THAT(RenderJson({.findings = {finding, finding}}, false),
              testing::AllOf(testing::HasSubstr(R"("from":["t101"],"to":["t200"])"),
                             testing::HasSubstr(R"("from":["t200"],"to":["f1g1"])"),
                             testing::HasSubstr(R"("from":["t200"],"to":["f2g1"])")));
}

TEST(FindingEdges, LeadToTheCulpritsWhereNoOneInParticularIsNeeded) {
  EXPECT_THAT(EdgesInWords({.culprits = {{.tid = 100}}, .waiters = {{.tid = 200}, {.tid = 300}}}),
              testing::ElementsAre("200,300 ~ 100"));
}

TEST(FindingEdges, ThousandsThatWaitForThousandsShareOne) {
  constexpr int kRanks = 2000;
  Finding finding;
  std::vector<Party> late;
  for (int pid = 1; pid <= kRanks; ++pid) {
    finding.culprits.push_back({.pid = pid, .tid = pid});
    late.push_back({Party::Kind::kThread, pid, pid});
  }
  const SharedList<Party> needs(std::move(late));
  for (int pid = kRanks + 1; pid <= 2 * kRanks; ++pid) {
    finding.waiters.push_back({.pid = pid, .tid = pid, .wait_kind = WaitKind::kCollective, .needs = needs});
  }
  const std::vector<WaitEdge> edges = EdgesOf(finding);
  ASSERT_EQ(edges.size(), 1);
  EXPECT_EQ(edges[0].from.size(), kRanks);
  EXPECT_EQ(edges[0].to.size(), kRanks);
  EXPECT_EQ(edges[0].needs_all, true);
}

}  // namespace
}  // namespace torchbpf
