// Ranks that wait to join a job, and were told different things about it.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "job_builder.h"

namespace torchbpf {
namespace {

using testing::HasSubstr;

class Joining : public testing::Test, public JobBuilder {
 protected:
  // All are children of one launcher.
  Belief& Joins(int pid, int rank, int size, uint16_t port = 29500) {
    Runs(900);
    Resource& resource = Locks(pid, {});
    std::ranges::find(inspection.processes, pid, &Process::pid)->parent_pid = 900;
    return resource.belief.emplace(Belief{.rank = rank, .size = size, .store = StoreId::Tcp("node1", port)});
  }

  std::string Summary() const { return Analyze(inspection, inspection, kThreshold).findings.at(0).summary; }
};

TEST_F(Joining, TheOneWithAnotherPortIsBlamed) {
  Joins(100, 0, 3);
  Joins(200, 1, 3);
  Joins(300, 2, 3, 29501);
  EXPECT_EQ(Verdict(), "mismatch 300 <- 100,200");
  EXPECT_THAT(Summary(), HasSubstr("ports"));
}

TEST_F(Joining, TwoJobsOfASweepAreNoMismatch) {
  Joins(100, 0, 2);
  Joins(200, 0, 2, 29501);
  EXPECT_EQ(Verdict(), "stall 100; stall 200");
}

TEST_F(Joining, TheStoresHostMayKnowItByAnotherAddress) {
  Joins(100, 0, 3).store = StoreId::Loopback(29500, "net:[1]");
  Belief& second = Joins(200, 1, 3);
  EXPECT_THAT(Verdict(), testing::Not(HasSubstr("mismatch")));
  second.unconnected = true;
  EXPECT_EQ(Verdict(), "mismatch 100,200");
}

TEST_F(Joining, OnlyThoseThatShareARankAreBlamedForThat) {
  Joins(100, 0, 3);
  Joins(200, 1, 3);
  Joins(300, 1, 3);
  EXPECT_EQ(Verdict(), "mismatch 200,300 <- 100");
  EXPECT_EQ(Summary(), "more than one process claims to be rank 1");
}

TEST_F(Joining, NothingIsSaidBeforeTheThreshold) {
  Joins(100, 0, 2);
  Joins(200, 1, 3);
  EXPECT_THAT(Summary(), HasSubstr("world size"));
  Runs(100).wait->age_ns = Runs(200).wait->age_ns = kShort;
  EXPECT_EQ(Verdict(), "");
}

TEST_F(Joining, TheAgentsOfOneRendezvousAreOneStall) {
  for (const int pid : {100, 200, 300}) {
    Belief& belief = Joins(pid, 0, 4);
    belief = {.size = 4, .store = belief.store, .id = "job", .agent = true};
  }
  Runs(200).wait->age_ns = kShort;
  EXPECT_EQ(Verdict(), "stall 100,200,300");
}

TEST_F(Joining, TheAgentsOfTwoJobsAreTwoStalls) {
  for (const int pid : {100, 200}) {
    Belief& belief = Joins(pid, 0, 4);
    belief = {.size = 4 + pid, .store = belief.store, .id = absl::StrCat("job", pid), .agent = true};
  }
  EXPECT_EQ(Verdict(), "stall 100; stall 200");
}

}  // namespace
}  // namespace torchbpf
