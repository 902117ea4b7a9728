// The model of collectives, with no backend.
#include <gtest/gtest.h>

#include "base/rank_text.h"
#include "job_builder.h"

namespace torchbpf {
namespace {

// Rank r is process 100 * (r + 1).
class Groups : public testing::Test, public JobBuilder {
 protected:
  static int Pid(int rank) { return 100 * (rank + 1); }

  Groups() {
    inspection.groups.reserve(4);
    inspection.groups.push_back({.name = "0", .ranks = {0, 1, 2}});
    for (const int rank : {0, 1, 2}) {
      Runs(Pid(rank));
      inspection.ranks.push_back({.rank = rank, .pid = Pid(rank)});
    }
  }

  void HasIssued(int rank, int64_t count, int group = 0) { inspection.groups[group].members.push_back({rank, count}); }

  GroupWait& WaitsIn(int rank, const Operation& operation, Nanos age = kLong, int group = 0) {
    inspection.groups[group].members.push_back({.rank = rank, .issued = operation.sequence, .pending = {operation}});
    return Locks(Pid(rank), {}, age).in_group.emplace(GroupWait{group, rank, operation});
  }

  void Loses(int rank, Rank::State state) {
    inspection.ranks[rank].state = state;
    std::erase_if(inspection.threads, [&](const Thread& thread) { return thread.pid == Pid(rank); });
  }

  static Operation AllReduce(int64_t sequence, int64_t count = 8, const char* dtype = "float32") {
    return {CollectiveKind::kAllReduce, sequence, count, dtype};
  }
};

TEST_F(Groups, ARankThatHasNotArrivedIsWaitedFor) {
  WaitsIn(0, AllReduce(5));
  WaitsIn(1, AllReduce(5));
  HasIssued(2, 4);
  EXPECT_EQ(Verdict(), "stall 300 <- 100,200");
  EXPECT_EQ(Analyze(inspection, inspection, kThreshold).findings[0].summary,
            "2 of 3 ranks have waited 1m 0s for rank 2");
}

TEST_F(Groups, ARankThatHasFinishedABroadcastCountsWithItsRoot) {
  WaitsIn(0, {CollectiveKind::kBroadcast, 5});
  WaitsIn(1, {CollectiveKind::kBarrier, 5});
  WaitsIn(2, {CollectiveKind::kBarrier, 6});
  EXPECT_EQ(Verdict(), "mismatch 200 <- 100,300");
}

// MPI lets a rank leave a gather before the late one has entered it.
TEST_F(Groups, RanksInDifferentCallsThatAreNotCountedMayBeBehindOneThatIsElsewhere) {
  inspection.groups[0].uncounted = true;
  inspection.groups[0].exact = false;
  WaitsIn(0, {CollectiveKind::kGather, 1});
  WaitsIn(1, {CollectiveKind::kBarrier, 1});
  Loses(2, Rank::State::kUnseen);
  EXPECT_EQ(Verdict(), "");
}

TEST_F(Groups, TheChainGoesOnFromTheThreadThatIssues) {
  WaitsIn(0, AllReduce(5));
  WaitsIn(1, AllReduce(5));
  HasIssued(2, 4);
  inspection.groups[0].members.back().issuer_tid = 301;
  Runs(301);
  EXPECT_EQ(Verdict(), "stall 301 <- 100,200");
}

TEST_F(Groups, EqualCountersDoNotMeanAgreement) {
  WaitsIn(0, AllReduce(5), kShort);
  WaitsIn(1, AllReduce(5), kShort);
  WaitsIn(2, AllReduce(5), kShort);
  EXPECT_EQ(Verdict(), "");
  for (const Operation& other : {Operation{CollectiveKind::kBarrier, 5}, AllReduce(5, 9), AllReduce(5, 8, "int32")}) {
    inspection.groups[0].members[1].pending = {other};
    EXPECT_EQ(Verdict(), "mismatch 200 <- 100,300");
  }
}

TEST_F(Groups, ATieBlamesAll) {
  for (const int rank : {0, 1, 2}) WaitsIn(rank, AllReduce(5, rank + 1));
  EXPECT_EQ(Verdict(), "mismatch 100,200,300");
}

TEST_F(Groups, ARankThatIsAheadIsAMismatchOnlyPastTheThresholdAndOnASoundNetwork) {
  WaitsIn(0, AllReduce(5), kShort);
  WaitsIn(1, AllReduce(5), kShort);
  GroupWait& ahead = WaitsIn(2, AllReduce(6), kShort);
  EXPECT_EQ(Verdict(), "");
  for (Thread& thread : inspection.threads) thread.wait->age_ns = kLong;
  EXPECT_EQ(Verdict(), "mismatch 300 <- 100,200");
  ahead.undelivered = true;
  EXPECT_EQ(Verdict(), "stall  <- 100,200,300");
}

TEST_F(Groups, CallsThatAgreeLeaveTheNetworkUnlessARankIsStopped) {
  for (const int rank : {0, 1, 2}) WaitsIn(rank, AllReduce(5));
  EXPECT_EQ(Analyze(inspection, inspection, kThreshold).findings.at(0).cause, "network");
  Runs(300).wait.reset();
  Runs(300).state = ThreadState::kStopped;
  EXPECT_EQ(Verdict(), "stall 300 <- 100,200");
}

TEST_F(Groups, ARankThatIsGoneAbandonsTheRestAndOneUnseenBlamesNoOne) {
  WaitsIn(0, AllReduce(5));
  WaitsIn(1, AllReduce(5));
  Loses(2, Rank::State::kGone);
  EXPECT_EQ(Verdict(), "abandoned 300 <- 100,200");
  Loses(2, Rank::State::kUnseen);
  EXPECT_EQ(Verdict(), "");
}

TEST_F(Groups, ARankThatCameLaterAlsoWaitsForOneThatIsGone) {
  WaitsIn(0, AllReduce(5));
  WaitsIn(1, AllReduce(5), kShort);
  Loses(2, Rank::State::kGone);
  EXPECT_EQ(Verdict(), "abandoned 300 <- 100,200");
}

TEST_F(Groups, TwoGroupsInOppositeOrderDeadlock) {
  inspection.groups.push_back({.name = "1", .ranks = {0, 1}});
  WaitsIn(0, AllReduce(5), 0);
  HasIssued(1, 4);
  HasIssued(2, 4);
  WaitsIn(1, AllReduce(1), 0, 1);
  HasIssued(0, 0, 1);
  EXPECT_EQ(Verdict(), "deadlock 100,200");
}

TEST(Ranks, FoldIntoRanges) {
  EXPECT_EQ(FormatRanks({2}), "rank 2");
  EXPECT_EQ(FormatRanks({3, 0, 1}), "ranks 0,1,3");
  EXPECT_EQ(FormatRanks({0, 1, 2, 3, 4, 5, 7}), "ranks 0-5,7");
}

}  // namespace
}  // namespace torchbpf
