// Waits behind work that gets somewhere, waits in the background, unknown waits, and a server's requests.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "job_builder.h"
#include "rules/advice_text.h"

namespace torchbpf {
namespace {

class Working : public testing::Test, public JobBuilder {
 protected:
  Report Judged() const { return Analyze(inspection, inspection, kThreshold); }

  void Writes(int tid, Nanos age = kShort) { Runs(tid).result = Result{{"output_grows", {"/data/model.pt"}}, age}; }

  // Rank 0 is process 100, and waits for the other two.
  GroupWait& AwaitsTwoRanks() {
    const Operation operation{CollectiveKind::kBarrier, 5};
    inspection.groups.push_back(
        {.name = "0", .ranks = {0, 1, 2}, .members = {{.issued = 5, .pending = {operation}}, {1, 4}, {2, 4}}});
    for (const int rank : {0, 1, 2}) {
      Runs(100 * (rank + 1));
      inspection.ranks.push_back({.rank = rank, .pid = 100 * (rank + 1)});
    }
    return Locks(100, {}).in_group.emplace(GroupWait{0, 0, operation});
  }

  Thread& Serves(int tid) {
    Waits(tid, {}).kind = WaitKind::kAwait;
    Runs(tid).task = Task{.kind = "request", .what = "a request", .excused_by_progress = true, .age_ns = kLong};
    return Runs(tid);
  }
};

TEST_F(Working, AWaitBehindAGrowingOutputIsShownAndNoFinding) {
  Locks(100, {ByThread(101)});
  Writes(101);
  const Report report = Judged();
  EXPECT_EQ(Verdict(report), "");
  EXPECT_EQ(report.progress.state, ProgressState::kMoving);
  ASSERT_EQ(report.progress.advice.size(), 1);
  EXPECT_THAT(Worded(report.progress.advice[0][0]), testing::StartsWith("pid 100 has waited 1m 0s, which is no stall"));
  EXPECT_EQ(Worded(report.progress.advice[0][1]), "/data/model.pt grows.");
}

TEST_F(Working, AResultOlderThanTheThresholdExcusesNothing) {
  Locks(100, {ByThread(101)});
  Writes(101, kThreshold);
  EXPECT_EQ(Verdict(), "stall 101 <- 100");
}

TEST_F(Working, MerelyMovingExcusesNoWaitForAnAnswer) {
  Locks(100, {ByThread(101)});
  Moves(101);
  EXPECT_EQ(Verdict(), "stall 101 <- 100");
}

TEST_F(Working, ThirtyThresholdsAreAStall) {
  Locks(100, {ByThread(101)}, 30 * kThreshold - 1);
  Writes(101);
  EXPECT_EQ(Verdict(), "");
  ++Runs(100).wait->age_ns;
  EXPECT_EQ(Verdict(), "stall 101 <- 100");
}

TEST_F(Working, OnlyTheRankThatGetsNowhereIsBlamed) {
  AwaitsTwoRanks();
  Writes(200);
  EXPECT_EQ(Verdict(), "stall 300 <- 100");
}

TEST_F(Working, AGroupsTimeoutEndsThePatience) {
  GroupWait& wait = AwaitsTwoRanks();
  Writes(200);
  Writes(300);
  wait.timeout_in_ns = kLong;
  EXPECT_EQ(Verdict(), "");
  wait.timeout_in_ns = kLong / 3;
  EXPECT_EQ(Verdict(), "stall 200,300 <- 100");
}

TEST_F(Working, AnotherThreadsOutputDoesNotExcuseACulpritThatSleeps) {
  Locks(100, {ByThread(200)});
  Sleeps(200);
  Writes(201);
  EXPECT_EQ(Verdict(), "stall 200 <- 100");
}

TEST_F(Working, ABackgroundWaitMattersOnlyOnceTheMainThreadStops) {
  InUserCode(Moves(100));
  Locks(101, {ByThread(102)});
  Runs(102);
  EXPECT_EQ(Verdict(), "");
  Waits(100, {ByThread(101)});
  EXPECT_EQ(Verdict(), "stall 102 <- 100,101");
}

TEST_F(Working, AMainThreadInAnUnknownWaitNeverPassesForHealthy) {
  Waits(100, {}).kind = WaitKind::kFutex;
  InUserCode(Runs(100)).whole_stack = true;
  EXPECT_EQ(Verdict(), "stall 100");
  // A library's thread may be at work on it.
  Thread& helper = Moves(101);
  helper.busy = helper.library_thread = true;
  EXPECT_EQ(Verdict(), "");
  EXPECT_EQ(ExitStatusOf(Judged()), kCouldNotSee);
  Writes(101);
  EXPECT_EQ(Judged().progress.state, ProgressState::kMoving);
  EXPECT_EQ(ExitStatusOf(Judged()), kNoFinding);
}

TEST_F(Working, TheUnansweredRequestsOfAProcessAreOneFinding) {
  Sleeps(100);
  InUserCode(Serves(101));
  InUserCode(Serves(102));
  Serves(103);
  EXPECT_EQ(Verdict(), "stall 101,102 <- 103");
  Moves(104);
  EXPECT_EQ(Verdict(), "");
}

}  // namespace
}  // namespace torchbpf
