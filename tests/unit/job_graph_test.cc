// The rules of the graph and of its queries that matter before a hang has settled, or only in a healthy job.
#include <gtest/gtest.h>

#include "job_builder.h"

namespace torchbpf {
namespace {

class GraphRules : public testing::Test, public JobBuilder {
 protected:
  Resource& WaitsFor(int tid, WaitKind kind, const std::vector<Party>& parties = {ByOutside()}) {
    Resource& resource = Waits(tid, parties);
    resource.kind = kind;
    return resource;
  }

  Resource& AwaitsReply(int tid, const std::vector<Party>& parties) {
    Resource& resource = WaitsFor(tid, WaitKind::kSocketRead, parties);
    Runs(tid).wait->request = true;
    return resource;
  }

  static void InLibrary(Thread& thread,
                        const Frame& frame = {.file = "/usr/lib/python3.11/socketserver.py", .python = true}) {
    thread.library_thread = thread.whole_stack = true;
    thread.stack = std::make_shared<std::vector<Frame>>(std::vector{frame});
  }

  // A cycle that rests on a guess.
  void SeemsToDeadlock() {
    Waits(100, {ByThread(101)});
    Waits(101, {ByThread(100)}, kLong, Evidence::kGuess);
  }

  // Rank r is process 100 * (r + 1).
  void HasRanks(int count) {
    std::vector<int> ranks;
    for (int rank = 0; rank < count; ++rank) {
      ranks.push_back(rank);
      Runs(100 * (rank + 1));
      inspection.ranks.push_back({.rank = rank, .pid = 100 * (rank + 1)});
    }
    inspection.groups.push_back({.name = "0", .ranks = ranks});
  }

  void Receives(int rank, std::optional<int> peer, Nanos age = kLong) {
    Locks(100 * (rank + 1), {}, age).in_group = GroupWait{0, rank, {.kind = CollectiveKind::kRecv, .peer = peer}};
  }
};

TEST_F(GraphRules, ALibrarysTimerOrPollerMayBeTheProviderThatAGuessHasMissed) {
  SeemsToDeadlock();
  Resource& awaited = Waits(102, {});
  Runs(102).library_thread = true;
  ASSERT_EQ(Verdict(), "deadlock 100,101");
  Runs(102).wait->timed = true;
  EXPECT_EQ(Verdict(), "");
  Runs(102).wait->timed = false;
  awaited.parties = {ByOutside()};
  EXPECT_EQ(Verdict(), "");
}

TEST_F(GraphRules, ButNotOneOfTheGpusDriver) {
  SeemsToDeadlock();
  InLibrary(Sleeps(102), {.module = "/usr/lib/x86_64-linux-gnu/libcuda.so.1"});
  EXPECT_EQ(Verdict(), "deadlock 100,101");
}

// As a pool's thread that reads results does.
TEST_F(GraphRules, AnIdleLibraryThreadMayDrainAPipeUntilTheThreshold) {
  Locks(200, {ByProcess(100)}, kShort);
  Waits(100, {ByThread(200)}, kShort);
  ASSERT_EQ(Verdict(), "deadlock 100,200");
  Runs(101).library_thread = true;
  EXPECT_EQ(Verdict(), "");
}

TEST_F(GraphRules, AConsumerThatHasOutlivedItsProducerMattersOnlyIfItIsJoined) {
  Sleeps(100);
  WaitsOnQueue(101, {ByGone(102)});
  WaitsFor(103, WaitKind::kPipeRead, {ByGone(200)});
  Runs(103).library_thread = true;
  EXPECT_EQ(Verdict(), "");
  Waits(100, {ByThread(101)});
  EXPECT_EQ(Verdict(), "abandoned 102 <- 100,101");
}

TEST_F(GraphRules, ALibrarysThreadThatOnlyRelaysAWaitIsNoCulprit) {
  Locks(100, {ByThread(101)});
  Waits(101, {ByThread(100)});
  Runs(101).library_thread = true;
  EXPECT_EQ(Verdict(), "deadlock 100 <- 101");
}

// `while thread.is_alive(): thread.join(1)`, and `while not stop.wait(1): ...`.
TEST_F(GraphRules, ALoopAroundAJoinHasNoWayOutOfACycleThoughOtherLoopsDo) {
  Resource& awaited = WaitsFor(100, WaitKind::kJoin, {ByThread(101)});
  Runs(100).wait->timed = Runs(100).wait->polls = true;
  Locks(101, {ByThread(100)});
  EXPECT_EQ(Verdict(), "deadlock 100,101");
  awaited.kind = WaitKind::kEvent;
  EXPECT_EQ(Verdict(), "stall 100 <- 101");
}

TEST_F(GraphRules, AWriterDoesNotWaitForTheReadingEndThatItHasInherited) {
  Locks(200, {ByProcess(100), ByProcess(200)});
  Sleeps(100);
  EXPECT_EQ(Verdict(), "stall 100 <- 200");
}

TEST_F(GraphRules, AThreadedServerIsRepresentedByItsHandler) {
  Locks(200, {ByProcess(100)});
  WaitsFor(100, WaitKind::kAccept);
  Runs(101);
  EXPECT_EQ(Verdict(), "stall 101 <- 200");
}

// As of those that usually signal a condition variable.
TEST_F(GraphRules, AWeakCandidateIsNotBlamedBecauseTheOtherIsAsleep) {
  Locks(100, {ByThread(101), ByThread(102)}, kLong, Evidence::kWeak);
  Sleeps(101);
  Runs(102);
  EXPECT_EQ(Verdict(), "stall 100");
}

TEST_F(GraphRules, AGuessIsBlamedOnlyIfTheSearchWasCompleteAndItStandsStill) {
  Locks(100, {ByThread(101)});
  Resource& queue = WaitsOnQueue(101, {ByThread(102)});
  Runs(102);
  EXPECT_EQ(Verdict(), "stall 102 <- 100,101");
  queue.searched = false;
  EXPECT_EQ(Verdict(), "stall 101 <- 100");
  queue.searched = true;
  Moves(102);
  EXPECT_EQ(Verdict(), "stall 101 <- 100");
}

TEST_F(GraphRules, TheTopLevelOfAScriptIsAGuessOnlyIfItIsHeldUpItself) {
  Locks(102, {ByThread(101)});
  WaitsOnQueue(101, {ByThread(100)});
  InUserCode(Sleeps(100), "<module>");
  EXPECT_EQ(Verdict(), "stall 101 <- 102");
  Locks(100, {});
  EXPECT_EQ(Verdict(), "stall 100 <- 101,102");
}

TEST_F(GraphRules, AQueueThatNoCodeFillsIsNoStallIfSomethingUnseenCouldEndTheWait) {
  WaitsOnQueue(100, {});
  ASSERT_EQ(Verdict(), "stall 100");
  Runs(100).wait->timed = Runs(100).wait->polls = true;  // The loop may test a flag.
  EXPECT_EQ(Verdict(), "");
  WaitsOnQueue(100, {});
  inspection.processes[0].listening = true;  // A handler may put.
  EXPECT_EQ(Verdict(), "");
  inspection.processes[0].listening = false;
  InLibrary(Runs(101));  // A callback may.
  Runs(101).busy = true;
  EXPECT_EQ(Verdict(), "");
}

TEST_F(GraphRules, AReplyMayTakeAsLongAsAChildOfItsProviderWorks) {
  AwaitsReply(100, {ByProcess(200)});
  Sleeps(200);
  Moves(300);
  ASSERT_EQ(Verdict(), "stall 200 <- 100");
  inspection.processes[2].parent_pid = 200;
  EXPECT_EQ(Verdict(), "");
}

TEST_F(GraphRules, AClientMayListenToAnIdleServerButNotToOneInALongSleep) {
  AwaitsReply(100, {ByProcess(200)});
  WaitsFor(200, WaitKind::kAccept);
  inspection.processes[1].listening = true;
  EXPECT_EQ(Verdict(), "");
  WaitsFor(200, WaitKind::kSleep);
  EXPECT_EQ(Verdict(), "stall 200 <- 100");
}

// The daemon sees both.
TEST_F(GraphRules, TheWorkOfAnotherJobsServerExcusesNoReply) {
  AwaitsReply(100, {ByProcess(200)}).evidence = Evidence::kGuess;
  Moves(200);
  EXPECT_EQ(Verdict(), "stall 100");
}

// Ray Train runs the user's code beside a main thread that is Ray's own.
TEST_F(GraphRules, AWaitForAKeyIsInTheBackgroundOnlyIfTheMainThreadRunsTheUsersCode) {
  Runs(100);
  Locks(101, {}).kind = WaitKind::kStore;
  EXPECT_EQ(Verdict(), "stall 101");
  InUserCode(Runs(100));
  EXPECT_EQ(Verdict(), "");
  Waits(100, {ByThread(101)});
  EXPECT_EQ(Verdict(), "stall 101 <- 100");
}

TEST_F(GraphRules, ShutdownIsExcusedWhileItFreesObjects) {
  Runs(100).task = Task{.excused_by_progress = true, .age_ns = kLong};
  ASSERT_EQ(Verdict(), "stall 100");
  Runs(100).busy = true;
  EXPECT_EQ(Verdict(), "");
}

TEST_F(GraphRules, ShutdownIsExcusedUntilASecondInspectionShowsWhomItWaitsFor) {
  Waits(100, {ByThread(101)});
  Runs(100).task = Task{.excused_by_progress = true, .age_ns = kLong};
  Moves(101);
  Inspection before = inspection;
  before.resources[0].parties.push_back(ByThread(102));
  EXPECT_EQ(Verdict(Analyze(before, inspection, kThreshold)), "");
}

TEST_F(GraphRules, EveryStageOfAnIdlePipelineIsExcused) {
  HasRanks(3);
  WaitsFor(100, WaitKind::kAccept);
  Receives(1, 0);
  Receives(2, 1);
  EXPECT_EQ(Verdict(), "");
  WaitsFor(100, WaitKind::kPrompt);
  EXPECT_EQ(Verdict(), "stall 100 <- 200,300");
}

TEST_F(GraphRules, ALeaderMayJoinAListenerOfPythonsButOneOfItsBackendBringsNoWork) {
  HasRanks(2);
  Receives(1, 0);
  WaitsFor(100, WaitKind::kJoin, {});
  WaitsFor(101, WaitKind::kAccept);
  InLibrary(Runs(101));
  EXPECT_EQ(Verdict(), "");
  Runs(101).stack = nullptr;
  EXPECT_EQ(Verdict(), "stall 100 <- 200");
}

// As a parameter server's.
TEST_F(GraphRules, AReceiveFromAnyRankIsForThoseThatCouldSend) {
  HasRanks(3);
  Receives(0, std::nullopt);
  EXPECT_EQ(Verdict(), "stall 100");
  Receives(1, 0);
  EXPECT_EQ(Verdict(), "stall 300 <- 100,200");
}

TEST_F(GraphRules, ARankThatKeepsMakingShortWaitsInAGroupCanBeTheCulprit) {
  HasRanks(3);
  Receives(0, 1);
  Receives(1, 2, kShort);
  EXPECT_EQ(Verdict(), "stall 200 <- 100");
}

// A server that polls for requests, and has dropped one.
TEST_F(GraphRules, InALoopOfWaitsTheOneThatPollsForWorkIsBlamed) {
  Locks(100, {ByThread(200)}, kLong, Evidence::kWeak);
  WaitsFor(200, WaitKind::kPoll, {ByThread(100)});
  Runs(200).wait->timed = Runs(200).wait->polls = true;
  EXPECT_EQ(Verdict(), "stall 200 <- 100");
}

}  // namespace
}  // namespace torchbpf
