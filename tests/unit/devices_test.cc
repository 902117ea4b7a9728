// Which operation a wait for the GPU is put down to.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "job_builder.h"
#include "rules/advice_text.h"

namespace torchbpf {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

// Rank r is process 100 * (r + 1). All three are in both groups, and have issued four collectives in each.
class Devices : public testing::Test, public JobBuilder {
 protected:
  static int Pid(int rank) { return 100 * (rank + 1); }

  Devices() {
    for (const char* name : {"a", "b"}) {
      inspection.groups.push_back({.name = name, .ranks = {0, 1, 2}, .on_device = true});
    }
    for (const int rank : {0, 1, 2}) {
      Runs(Pid(rank));
      inspection.ranks.push_back({.rank = rank, .pid = Pid(rank)});
      inspection.devices.push_back({.pid = Pid(rank)});
      for (Group& group : inspection.groups) {
        group.members.push_back({.rank = rank, .issued = 4, .completion_unknown = true});
      }
    }
  }

  void Launches(int rank, int group, Operation operation = {CollectiveKind::kAllReduce}, uint64_t stream = 0) {
    Member& member = inspection.groups[group].members[rank];
    if (!operation.peer) {
      operation.sequence = ++member.issued;
      std::vector<Operation> recent(member.recent.begin(), member.recent.end());
      recent.push_back(operation);
      member.recent = recent;
    }
    inspection.devices[rank].queue.push_back({group, operation, stream});
  }

  void Counts(int rank, int64_t reduces, int64_t all_reduces) {
    inspection.groups[0].members[rank].launches = {{CollectiveKind::kReduce, reduces},
                                                   {CollectiveKind::kAllReduce, all_reduces}};
    inspection.groups[0].members[rank].issued = reduces + all_reduces;
  }

  DeviceWait& Synchronises(int rank) { return Locks(Pid(rank), {}).on_device.emplace(DeviceWait{Pid(rank), "sync"}); }
  void AllSynchronise() {
    for (const int rank : {0, 1, 2}) Synchronises(rank);
  }
  Finding Only() const { return Analyze(inspection, inspection, kThreshold).findings.at(0); }
};

TEST_F(Devices, ARankFarAheadWaitsInTheFirstCollectiveThatIsOwed) {
  for (const int rank : {0, 1}) {
    inspection.groups[0].members[rank].issued = 900;
    Launches(rank, 0);
    Synchronises(rank);
  }
  EXPECT_EQ(Verdict(), "stall 300 <- 100,200");
  EXPECT_EQ(Only().waiters[0].waits_for, "collective #5 on group a, in sync");
}

TEST_F(Devices, AMismatchIsFoundBehindLaterCallsThatAgree) {
  for (const int rank : {0, 1, 2}) {
    Launches(rank, 0, {CollectiveKind::kAllReduce, 0, rank == 1 ? 7 : 8});
    Launches(rank, 1);
    Launches(rank, 0);
  }
  AllSynchronise();
  EXPECT_EQ(Verdict(), "mismatch 200 <- 100,300");
}

TEST_F(Devices, AnOwedCollectiveComesBeforeOppositeOrderOnSeparateStreams) {
  for (const int rank : {0, 1, 2}) {
    for (const int group : {rank % 2, 1 - rank % 2}) Launches(rank, group, {CollectiveKind::kAllReduce}, group);
  }
  for (const int rank : {0, 1}) {
    Launches(rank, 0);
    Synchronises(rank);
  }
  EXPECT_EQ(Verdict(), "stall 300 <- 100,200");
}

TEST_F(Devices, WithHistoryAgreementIsNotHedged) {
  for (const int rank : {0, 1, 2}) Launches(rank, 0);
  Synchronises(1);
  EXPECT_EQ(Verdict(), "stall  <- 200");
  EXPECT_EQ(Only().cause, "device");
  EXPECT_THAT(Only().unfinished_ranks, ElementsAre(1));
  EXPECT_THAT(Worded(Only().advice), ElementsAre(Not(HasSubstr("opposite order"))));
}

TEST_F(Devices, CountsThatNoCommonSequenceExplainsAreAMismatch) {
  Counts(0, 3, 5);
  Counts(1, 2, 6);
  Counts(2, 2, 6);
  AllSynchronise();
  EXPECT_EQ(Verdict(), "mismatch 100 <- 200,300");
  EXPECT_THAT(Only().summary, HasSubstr("launches of reduce are 3 on rank 0 and 2 on ranks 1,2"));
}

TEST_F(Devices, ARankWithANewKindOfCallIsOnlyAheadOfRanksThatAreLate) {
  Counts(0, 1, 5);
  Counts(1, 0, 5);
  Counts(2, 0, 5);
  Synchronises(0);
  EXPECT_EQ(Verdict(), "stall 200,300 <- 100");
}

TEST_F(Devices, AThreadInsideNcclIsNotBlamedWhileAPeerHasYetToCome) {
  for (const int rank : {0, 1, 2}) Counts(rank, 0, 4);
  inspection.groups.pop_back();
  Synchronises(0).entering = true;
  Synchronises(1).entering = true;
  EXPECT_EQ(Verdict(), "stall 300 <- 100,200");
}

TEST_F(Devices, AMatchingSendAndReceiveAreNoDeadlock) {
  Launches(0, 0, {.kind = CollectiveKind::kSend, .peer = 1});
  Launches(1, 0, {.kind = CollectiveKind::kRecv, .peer = 0});
  Synchronises(0);
  Synchronises(1);
  EXPECT_EQ(Only().cause, "device");
  inspection.devices[0].queue[0].operation.kind = CollectiveKind::kRecv;
  EXPECT_EQ(Verdict(), "deadlock 100,200");
}

TEST_F(Devices, AStageWhoseReceiveIsBehindAnUnansweredSendIsNoFaultOfTheHardware) {
  Launches(0, 0, {.kind = CollectiveKind::kSend, .peer = 1});
  Launches(1, 0, {.kind = CollectiveKind::kSend, .peer = 2});
  Launches(1, 0, {.kind = CollectiveKind::kRecv, .peer = 0});
  Synchronises(0);
  Synchronises(1);
  EXPECT_EQ(Verdict(), "stall 300 <- 100,200");
}

TEST_F(Devices, LoadingAKernelIsRuledOutBeforeTheHardware) {
  for (const int rank : {0, 1, 2}) {
    Launches(rank, 0);
    Synchronises(rank).loads = rank == 1;
  }
  EXPECT_THAT(Worded(Only().advice), ElementsAre(HasSubstr("Rule that out first, with CUDA_MODULE_LOADING=EAGER")));
}

TEST_F(Devices, ARankThatDoesNotWaitIsNamedAsTheOtherExplanation) {
  for (const int rank : {0, 1, 2}) Launches(rank, 0);
  for (const int rank : {1, 2}) Synchronises(rank);
  EXPECT_THAT(Worded(Only().advice), ElementsAre(HasSubstr("they may simply be waiting for rank 0")));
}

TEST_F(Devices, AnotherVersionIsTheCauseOnlyOfWhatHasNeverWorked) {
  for (const int rank : {0, 1, 2}) {
    inspection.devices[rank].nccl_version = rank == 2 ? "2.27.5" : "2.28.9";
    inspection.processes[rank].torch_version = rank == 2 ? "2.10.0" : "2.11.0";
    Launches(rank, 0, {CollectiveKind::kAllReduce, 0, 8});
    Synchronises(rank);
  }
  EXPECT_EQ(Verdict(), "stall 300 <- 100,200");
  EXPECT_THAT(TextsOf(Only().why), ElementsAre("NCCL's version is 2.27.5 on rank 2, and 2.28.9 on ranks 0,1",
                                               "PyTorch's version is 2.10.0 on rank 2, and 2.11.0 on ranks 0,1"));
  for (const int rank : {0, 1, 2}) {
    Launches(rank, 0, {CollectiveKind::kAllReduce, 0, 8});
    Member& member = inspection.groups[0].members[rank];
    member.completion_unknown = false;
    member.pending = {inspection.devices[rank].queue.back().operation};
    inspection.devices[rank].queue = {{.operation = member.pending[0], .unfinished = true}};
  }
  EXPECT_EQ(Only().cause, "device");
  EXPECT_THAT(TextsOf(Only().why), testing::Contains(HasSubstr("NCCL's version is 2.27.5 on rank 2")));
}

TEST_F(Devices, AWatchdogStandsForItsMainThread) {
  for (const int rank : {0, 1, 2}) {
    Launches(rank, 0, {rank == 0 ? CollectiveKind::kReduce : CollectiveKind::kAllReduce});
  }
  Locks(101, {}).on_device = DeviceWait{Pid(0), "the watchdog", false, true};
  Synchronises(1);
  EXPECT_EQ(Verdict(), "mismatch 100 <- 101,200");
}

}  // namespace
}  // namespace torchbpf
