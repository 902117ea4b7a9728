// The daemon's metrics give what the analysis has concluded, with its excuses.
#include "daemon/metrics.h"

#include <gtest/gtest.h>

#include "absl/strings/str_split.h"
#include "job_builder.h"

namespace torchbpf {
namespace {

// Process 100 is rank 0 of two, and 200 is rank 1.
class ServerMetrics : public testing::Test, public JobBuilder {
 protected:
  ServerMetrics() { inspection.groups.push_back({.name = "0", .ranks = {0, 1}}); }

  void LeaderAccepts() {
    Waits(100, {ByOutside()}).kind = WaitKind::kAccept;
    inspection.ranks.push_back({.rank = 0, .pid = 100});
    inspection.groups[0].members.push_back({.rank = 0, .issued = 6});
  }

  void FollowerWaitsIn(CollectiveKind kind) {
    const Operation operation{kind, 7};
    Locks(200, {}).in_group = GroupWait{0, 1, operation};
    inspection.ranks.push_back({.rank = 1, .pid = 200});
    inspection.groups[0].members.push_back({.rank = 1, .issued = 7, .pending = {operation}});
  }

  // The values of its series, in the order of the ranks.
  std::string Values(const std::string& metric) const {
    Jobs jobs;
    jobs.Update(inspection);
    const std::string page = JobSeries({inspection, Analyze(inspection, inspection, kThreshold), jobs, {}, {}}, {});
    std::vector<absl::string_view> values;
    for (const absl::string_view line : absl::StrSplit(page, '\n')) {
      if (absl::StartsWith(line, "torchbpf_" + metric + "{")) values.push_back(line.substr(line.rfind(' ') + 1));
    }
    return absl::StrJoin(values, " ");
  }
};

TEST_F(ServerMetrics, TheFollowerOfAnIdleLeaderDoesNotWait) {
  LeaderAccepts();
  FollowerWaitsIn(CollectiveKind::kBroadcast);
  EXPECT_EQ(Values("group_wait_seconds"), "0 0");
  EXPECT_EQ(Values("longest_wait_seconds"), "0");
  EXPECT_EQ(Values("rank_awaits_requests"), "1 1");
}

TEST_F(ServerMetrics, ARankThatNeedsMoreOfAnIdleLeaderDoes) {
  LeaderAccepts();
  FollowerWaitsIn(CollectiveKind::kAllReduce);
  EXPECT_EQ(Values("group_wait_seconds"), "0 60");
  EXPECT_EQ(Values("group_receiving"), "0 0");
  EXPECT_EQ(Values("rank_awaits_requests"), "1 0");
}

TEST_F(ServerMetrics, AFollowerOnAnotherHostSaysThatItOnlyReceives) {
  FollowerWaitsIn(CollectiveKind::kBroadcast);
  EXPECT_EQ(Values("group_wait_seconds"), "60");
  EXPECT_EQ(Values("group_receiving"), "1");
}

TEST_F(ServerMetrics, AnIgnoredWaitDoesNotCount) {
  FollowerWaitsIn(CollectiveKind::kAllReduce);
  Runs(200).name = "listener";
  ASSERT_EQ(Values("rank_longest_wait_seconds"), "60");
  inspection.processes[0].ignored = {"listener"};
  EXPECT_EQ(Values("rank_longest_wait_seconds"), "0");
  EXPECT_EQ(Values("longest_wait_seconds"), "0");
  EXPECT_EQ(Values("group_wait_seconds"), "0");
}

}  // namespace
}  // namespace torchbpf
