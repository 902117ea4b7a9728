// Whether a job moves, and the waits that are a finding only by what lies behind them.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "job_builder.h"
#include "report/rows.h"

namespace torchbpf {
namespace {

using testing::ElementsAre;
using testing::Field;

class Progressing : public testing::Test, public JobBuilder {
 protected:
  Progress Judged() const { return Analyze(inspection, inspection, kThreshold).progress; }
};

TEST_F(Progressing, WithoutBpfALoopIsAGapUnlessTheJobIsAtWork) {
  const auto status = [&] {
    return ExitStatusOf(Analyze(Inspection{.time_ns = inspection.time_ns - kSecond}, inspection, kThreshold));
  };
  inspection.gaps = {{GapCode::kWithoutBpf, "a loop", 100, true}};
  Sleeps(100);
  EXPECT_EQ(status(), kCouldNotSee);
  Moves(100).cpu_ns = kMillisecond;
  EXPECT_EQ(status(), kCouldNotSee);
  Moves(200).cpu_ns = kSecond;
  EXPECT_EQ(status(), kNoFinding);
}

TEST_F(Progressing, AThreadThatRunsWithNoSignIsStill) {
  Runs(100).quiet_ns = kLong;
  EXPECT_EQ(Judged().state, ProgressState::kStill);
  EXPECT_EQ(Judged().quiet_ns, kLong);
  Moves(100);
  EXPECT_EQ(Judged().state, ProgressState::kMoving);
}

TEST_F(Progressing, AJobThatMovesDoesNotHideOneThatIsStill) {
  InUserCode(Moves(100));
  InUserCode(Runs(200)).quiet_ns = kLong;
  const Report report = Analyze(inspection, inspection, kThreshold);
  EXPECT_THAT(report.jobs, ElementsAre(Field(&JobProgress::state, ProgressState::kMoving),
                                       Field(&JobProgress::state, ProgressState::kStill)));
  EXPECT_EQ(report.progress.state, ProgressState::kStill);
  EXPECT_THAT(Headline(report), testing::StartsWith("Nothing has moved for at least 1m 0s in the job of pid 200,"));
}

TEST_F(Progressing, TheCollectivesOfOneWorldDoNotMoveAnother) {
  for (const int pid : {100, 200}) {
    Runs(pid).quiet_ns = kLong;
    inspection.ranks.push_back({.job = StoreId::Tcp("master", pid), .pid = pid});
    inspection.groups.push_back({.job = StoreId::Tcp("master", pid), .ranks = {0}, .members = {{}}});
  }
  const Inspection before = inspection;
  ++inspection.groups[0].members[0].issued;
  EXPECT_THAT(Analyze(before, inspection, kThreshold).jobs,
              ElementsAre(Field(&JobProgress::state, ProgressState::kMoving),
                          Field(&JobProgress::state, ProgressState::kStill)));
}

TEST_F(Progressing, DescentAWorldOrAWaitMakesOneJob) {
  InUserCode(Moves(100));
  InUserCode(Runs(200));
  ASSERT_EQ(Judged().state, ProgressState::kStill);
  inspection.processes[1].parent_pid = 100;
  EXPECT_EQ(Judged().state, ProgressState::kMoving);
  inspection.processes[1].parent_pid = 1;
  inspection.ranks = {{.rank = 0, .pid = 100}, {.rank = 1, .pid = 200}};
  EXPECT_EQ(Judged().state, ProgressState::kMoving);
  inspection.ranks.clear();
  Waits(101, {ByProcess(200)}, kShort);
  EXPECT_EQ(Judged().state, ProgressState::kMoving);
}

TEST_F(Progressing, AStrayHelperDoesNotMakeAMovingJobStill) {
  InUserCode(Moves(100));
  Waits(200, {});
  EXPECT_EQ(Judged().state, ProgressState::kMoving);
}

TEST_F(Progressing, AHeartbeatIsNoWork) {
  Waits(100, {});
  Sleeps(101);
  Moves(101);
  EXPECT_EQ(Judged().state, ProgressState::kStill);
}

TEST_F(Progressing, AServerIsIdleAndSoIsALauncherThatWaitsForIt) {
  Waits(100, {ByProcess(200)}).kind = WaitKind::kChild;
  Waits(200, {{.kind = Party::Kind::kOutside}}).kind = WaitKind::kAccept;
  EXPECT_EQ(Judged().state, ProgressState::kIdle);
}

TEST_F(Progressing, MainThreadsComeFirstAndLibrariesThreadsOnlyIfNeeded) {
  Waits(100, {ByThread(102)});
  Runs(101);
  Runs(102).library_thread = Runs(103).library_thread = true;
  Runs(200);
  EXPECT_THAT(Judged().threads, ElementsAre(Field(&Entry::tid, 100), Field(&Entry::tid, 200), Field(&Entry::tid, 101),
                                            Field(&Entry::tid, 102)));
}

TEST_F(Progressing, ATimerDoesNotHideThatNothingCanFillAQueue) {
  Resource& queue = WaitsOnQueue(100, {});
  Sleeps(101);
  EXPECT_EQ(Verdict(), "stall 100");
  queue.parties = {ByGone(102)};
  EXPECT_EQ(Verdict(), "abandoned 102 <- 100");
}

TEST_F(Progressing, AThreadAtWorkMightYetFillIt) {
  WaitsOnQueue(100, {});
  Moves(101);
  EXPECT_EQ(Verdict(), "");
}

TEST_F(Progressing, ABackgroundThreadsWaitMattersOnlyIfSomeoneDependsOnIt) {
  Sleeps(100);
  Waits(101, {{.kind = Party::Kind::kOutside}}).kind = WaitKind::kSocketRead;
  Runs(101).wait->request = true;
  EXPECT_EQ(Verdict(), "");
  Waits(100, {ByThread(101)}).kind = WaitKind::kJoin;
  EXPECT_EQ(Verdict(), "stall 101 <- 100");
}

TEST_F(Progressing, AChildsOutputMayTakeAsLongAsTheChildWorks) {
  Waits(100, {ByProcess(200)}).kind = WaitKind::kPipeRead;
  Runs(100).wait->request = true;
  Moves(200);
  EXPECT_EQ(Verdict(), "");
  Runs(200).quiet_ns = kLong;
  EXPECT_EQ(Verdict(), "stall 200 <- 100");
}

}  // namespace
}  // namespace torchbpf
