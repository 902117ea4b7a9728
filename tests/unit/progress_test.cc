// Whether a job moves, and the waits that are a finding only by what lies behind them.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "job_builder.h"

namespace torchbpf {
namespace {

using testing::ElementsAre;
using testing::Field;

class JobProgress : public testing::Test, public JobBuilder {
 protected:
  Progress Judged() const { return Analyze(look, look, kThreshold).progress; }

  Thread& Moves(int tid) {
    Thread& thread = Runs(tid);
    thread.quiet_ns = 0;
    thread.moved = true;
    return thread;
  }

  void Sleeps(int tid) {
    Waits(tid, {{.kind = Party::Kind::kOutside}}, kShort).kind = WaitKind::kSleep;
    Runs(tid).wait->timed = Runs(tid).wait->polls = true;
  }

  Resource& WaitsOnQueue(int tid, const std::vector<Party>& providers) {
    Resource& queue = Waits(tid, providers, kLong, Evidence::kGuess);
    queue.kind = WaitKind::kQueueGet;
    queue.searched = true;
    return queue;
  }
};

TEST_F(JobProgress, WithoutBpfALoopIsABlindSpotUnlessTheJobIsAtWork) {
  const auto status = [&] { return ExitStatusOf(Analyze(Look{.time_ns = look.time_ns - kSecond}, look, kThreshold)); };
  look.gaps = {{GapCode::kWithoutBpf, "a loop", 100, true}};
  Sleeps(100);
  EXPECT_EQ(status(), kCouldNotSee);
  Moves(100).cpu_ns = kMillisecond;
  EXPECT_EQ(status(), kCouldNotSee);
  Moves(200).cpu_ns = kSecond;
  EXPECT_EQ(status(), kNoFinding);
}

TEST_F(JobProgress, AThreadThatRunsWithNoSignIsStill) {
  Runs(100).quiet_ns = kLong;
  EXPECT_EQ(Judged().state, ProgressState::kStill);
  EXPECT_EQ(Judged().quiet_ns, kLong);
  Moves(100);
  EXPECT_EQ(Judged().state, ProgressState::kMoving);
}

TEST_F(JobProgress, AHeartbeatIsNoWork) {
  Waits(100, {});
  Sleeps(101);
  Moves(101);
  EXPECT_EQ(Judged().state, ProgressState::kStill);
}

TEST_F(JobProgress, AServerIsIdleAndSoIsALauncherThatWaitsForIt) {
  Waits(100, {ByProcess(200)}).kind = WaitKind::kChild;
  Waits(200, {{.kind = Party::Kind::kOutside}}).kind = WaitKind::kAccept;
  EXPECT_EQ(Judged().state, ProgressState::kIdle);
}

TEST_F(JobProgress, MainThreadsComeFirstAndLibrariesThreadsOnlyIfNeeded) {
  Waits(100, {ByThread(102)});
  Runs(101);
  Runs(102).library_thread = Runs(103).library_thread = true;
  Runs(200);
  EXPECT_THAT(Judged().threads, ElementsAre(Field(&Entry::tid, 100), Field(&Entry::tid, 200), Field(&Entry::tid, 101),
                                            Field(&Entry::tid, 102)));
}

TEST_F(JobProgress, ATimerDoesNotHideThatNothingCanFillAQueue) {
  Resource& queue = WaitsOnQueue(100, {});
  Sleeps(101);
  EXPECT_EQ(Verdict(), "stall 100");
  queue.parties = {ByGone(102)};
  EXPECT_EQ(Verdict(), "abandoned 102 <- 100");
}

TEST_F(JobProgress, AThreadAtWorkMightYetFillIt) {
  WaitsOnQueue(100, {});
  Moves(101);
  EXPECT_EQ(Verdict(), "");
}

TEST_F(JobProgress, ABackgroundThreadsWaitMattersOnlyIfSomeoneDependsOnIt) {
  Sleeps(100);
  Waits(101, {{.kind = Party::Kind::kOutside}}).kind = WaitKind::kSocketRead;
  Runs(101).wait->request = true;
  EXPECT_EQ(Verdict(), "");
  Waits(100, {ByThread(101)}).kind = WaitKind::kJoin;
  EXPECT_EQ(Verdict(), "stall 101 <- 100");
}

TEST_F(JobProgress, AChildsOutputMayTakeAsLongAsTheChildWorks) {
  Waits(100, {ByProcess(200)}).kind = WaitKind::kPipeRead;
  Runs(100).wait->request = true;
  Moves(200);
  EXPECT_EQ(Verdict(), "");
  Runs(200).quiet_ns = kLong;
  EXPECT_EQ(Verdict(), "stall 200 <- 100");
}

}  // namespace
}  // namespace torchbpf
