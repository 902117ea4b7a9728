// A join, a queue or an event is a stall if its provider is stuck. Each hang here has a healthy twin.
#include <gtest/gtest.h>

#include "job_builder.h"

namespace torchbpf {
namespace {

class StuckProviders : public testing::Test, public JobBuilder {
 protected:
  void Joins(int tid, int other) {
    Waits(tid, {ByThread(other)}).kind = PidOf(tid) == PidOf(other) ? WaitKind::kJoin : WaitKind::kChild;
    InUserCode(Runs(tid));
  }

  Thread& Spins(int tid) {
    Runs(tid).busy = true;
    return InUserCode(Runs(tid));
  }
};

TEST_F(StuckProviders, AJoinedThreadSpins) {
  Joins(100, 101);
  Spins(101);
  EXPECT_EQ(Verdict(), "stall 101 <- 100");
  Moves(101);
  EXPECT_EQ(Verdict(), "");
}

TEST_F(StuckProviders, AJoinedThreadPollsUnlessAnotherIsAtWork) {
  Joins(100, 101);
  InUserCode(Sleeps(101));
  EXPECT_EQ(Verdict(), "stall 101 <- 100");
  InUserCode(Sleeps(102));
  EXPECT_EQ(Verdict(), "stall 101 <- 100");
  Moves(102);
  EXPECT_EQ(Verdict(), "");
}

TEST_F(StuckProviders, AThreadThatPollsInAServerAwaitsWork) {
  Joins(100, 101);
  InUserCode(Sleeps(101));
  inspection.processes[0].listening = true;
  EXPECT_EQ(Verdict(), "");
}

TEST_F(StuckProviders, AJoinedThreadIsInAWaitThatLeadsToNoOne) {
  Joins(100, 101);
  Resource& awaited = Waits(101, {});
  awaited.kind = WaitKind::kFutex;
  InUserCode(Runs(101));
  EXPECT_EQ(Verdict(), "stall 101 <- 100");
  awaited.kind = WaitKind::kQueueGet;
  EXPECT_EQ(Verdict(), "");
}

TEST_F(StuckProviders, ALibrarysPoolMayBeWorkingForThatThread) {
  Joins(100, 101);
  Waits(101, {}).kind = WaitKind::kFutex;
  InUserCode(Runs(101));
  Runs(102).library_thread = Runs(102).busy = true;
  EXPECT_EQ(Verdict(), "");
}

TEST_F(StuckProviders, AChildIsStoppedAndNotJustItsLauncherWaits) {
  Joins(100, 200);
  Runs(200).state = ThreadState::kStopped;
  inspection.processes[1].parent_pid = 100;
  EXPECT_EQ(Verdict(), "stall 200 <- 100");
  Runs(100).stack = nullptr;
  EXPECT_EQ(Verdict(), "");
}

TEST_F(StuckProviders, TheProducerOfAQueueSpinsAndSomeoneNeedsItsConsumer) {
  WaitsOnQueue(101, {ByThread(102)});
  InUserCode(Runs(101));
  Spins(102);
  Sleeps(100);
  EXPECT_EQ(Verdict(), "");
  Joins(100, 101);
  EXPECT_EQ(Verdict(), "stall 102 <- 100,101");
}

TEST_F(StuckProviders, ALongSleepHoldsUpThoseWhoHaveQueuedWorkForIt) {
  WaitsOnQueue(100, {ByThread(101)});
  InUserCode(Runs(100));
  InUserCode(Sleeps(101)).wait->polls = false;
  EXPECT_EQ(Verdict(), "");
  inspection.resources[Runs(100).wait->resource].kind = WaitKind::kQueuePut;
  Runs(100).wait->idle = false;
  EXPECT_EQ(Verdict(), "stall 101 <- 100");
  Moves(101);
  EXPECT_EQ(Verdict(), "");
}

TEST_F(StuckProviders, AWorkerIsNotHeldUpByTheParentThatFeedsIt) {
  InUserCode(Sleeps(100));
  Resource& awaited = WaitsOnQueue(200, {ByThread(100)});
  InUserCode(Runs(200));
  inspection.processes[1].parent_pid = 100;
  EXPECT_EQ(Verdict(), "");
  awaited.kind = WaitKind::kEvent;
  EXPECT_EQ(Verdict(), "");
  inspection.processes[1].parent_pid = 1;
  inspection.processes[0].parent_pid = 200;
  EXPECT_EQ(Verdict(), "stall 100 <- 200");
}

}  // namespace
}  // namespace torchbpf
