// Which processes the daemon takes for one job.
#include "daemon/jobs.h"

#include <gtest/gtest.h>

#include "job_builder.h"

namespace torchbpf {
namespace {

class OneJob : public testing::Test {
 protected:
  void Starts(int pid, int parent, uint32_t uid = 1000) {
    inspection_.processes.push_back({.pid = pid, .parent_pid = parent, .start_ns = ++now_, .uid = uid});
  }
  void Ends(int pid) {
    std::erase_if(inspection_.processes, [&](const Process& process) { return process.pid == pid; });
    for (Process& process : inspection_.processes) {
      process.parent_pid = process.parent_pid == pid ? 1 : process.parent_pid;
    }
  }
  void AreRanks(int first, int second, bool met) {
    inspection_.ranks = {{.rank = 0, .pid = first}, {.rank = 1, .pid = second}};
    inspection_.groups = {{.ranks = {0, 1}, .members = {{.rank = 0}}}};
    if (met) inspection_.groups[0].members.push_back({.rank = 1});
  }

  // Such as "100: 100,101; 200: 200".
  std::string Grouped() {
    jobs_.Update(inspection_);
    return absl::StrJoin(jobs_.by_id(), "; ", [](std::string* text, const auto& job) {
      absl::StrAppend(text, job.first, ": ", absl::StrJoin(job.second.pids, ","));
    });
  }

  Inspection inspection_;
  Jobs jobs_;
  Nanos now_ = 0;
};

TEST_F(OneJob, HasOneUser) {
  Starts(100, 1, 0);
  Starts(200, 100, 1000);
  Starts(300, 100, 1001);
  AreRanks(200, 300, /*met=*/true);
  EXPECT_EQ(Grouped(), "100: 100; 200: 200; 300: 300");
  EXPECT_EQ(jobs_.Of(300)->uid, 1001U);
}

TEST_F(OneJob, LosesAProcessThatWasOnlyTakenForItsRank) {
  Starts(100, 1);
  Starts(200, 1);
  EXPECT_EQ(Grouped(), "100: 100; 200: 200");
  AreRanks(200, 100, /*met=*/false);
  EXPECT_EQ(Grouped(), "100: 100,200");
  inspection_.ranks.clear();
  EXPECT_EQ(Grouped(), "100: 100; 200: 200");
}

TEST_F(OneJob, KeepsItsOrphansAndTheRanksThatHaveMet) {
  for (const auto& [pid, parent] : {std::pair(100, 1), {101, 100}, {102, 100}, {200, 1}}) Starts(pid, parent);
  AreRanks(101, 200, /*met=*/true);
  Grouped();
  Ends(100);
  inspection_.ranks.clear();
  EXPECT_EQ(Grouped(), "100: 101,102,200");
}

TEST_F(OneJob, IsNotJoinedByAProcessThatGetsItsFirstPid) {
  Starts(100, 1);
  Starts(101, 100);
  Grouped();
  Ends(100);
  Starts(100, 1);
  EXPECT_EQ(Grouped(), "100: 101; 100.2: 100");
}

}  // namespace
}  // namespace torchbpf
