#include "analysis/analysis.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "analysis/describe.h"
#include "analysis/location.h"
#include "job_builder.h"
#include "rules/advice_text.h"

namespace torchbpf {
namespace {

class Analysis : public testing::Test, public JobBuilder {};

TEST_F(Analysis, AProvenCycleNeedsNoThreshold) {
  Locks(101, {ByThread(102)}, 0);
  Locks(102, {ByThread(101)}, 0);
  Waits(100, {ByThread(101)}, 0);
  EXPECT_EQ(Verdict(), "deadlock 101,102 <- 100");
  EXPECT_TRUE(Analyze(inspection, inspection, kThreshold).findings[0].proven);
}

TEST_F(Analysis, ACycleNeedsTheSameWaitInBothInspections) {
  Locks(101, {ByThread(102)});
  Locks(102, {ByThread(101)}, 0);
  Inspection before = inspection;
  before.threads[1].wait->first_seen_ns = 1;
  EXPECT_EQ(Verdict(Analyze(before, inspection, kThreshold)), "stall 102 <- 101");
  before = inspection;
  before.threads[1].start_ns = 1;  // Its id was reused.
  EXPECT_EQ(Verdict(Analyze(before, inspection, kThreshold)), "stall 102 <- 101");
}

TEST_F(Analysis, ACycleThroughATimeoutOrALikelyEdgeWaitsForTheThreshold) {
  Locks(101, {ByThread(102)}, kShort);
  Resource& resource = Locks(102, {ByThread(101)}, kShort, Evidence::kWeak);
  EXPECT_EQ(Verdict(), "");
  resource.evidence = Evidence::kProven;
  Runs(102).wait->timed = true;
  EXPECT_EQ(Verdict(), "");
  Runs(102).wait->age_ns = kLong;
  EXPECT_EQ(Verdict(), "deadlock 101,102");
  EXPECT_FALSE(Analyze(inspection, inspection, kThreshold).findings[0].proven);
}

TEST_F(Analysis, AnyOfIsStuckOnlyIfEveryPartyIs) {
  Resource& resource = Waits(100, {ByThread(101), ByThread(102)});
  Waits(101, {ByThread(100)});
  Runs(102);
  EXPECT_EQ(Verdict(), "");
  resource.needs_all = true;
  EXPECT_EQ(Verdict(), "deadlock 100,101");
}

TEST_F(Analysis, AGuessCountsOnlyInAProcessWhereNothingElseCanAct) {
  Waits(100, {ByThread(101)});
  Waits(101, {ByThread(100)}, kLong, Evidence::kGuess);
  Waits(102, {});
  Runs(102).library_thread = true;
  EXPECT_EQ(Verdict(), "deadlock 100,101");
  Runs(103);
  EXPECT_EQ(Verdict(), "");
}

TEST_F(Analysis, AnIdleLibraryThreadCannotReleaseItsProcesssPipe) {
  Locks(200, {ByProcess(100)});
  Waits(100, {ByThread(200)});
  Runs(101).library_thread = true;
  EXPECT_EQ(Verdict(), "deadlock 100,200");
}

TEST_F(Analysis, AnyOfWithOneGoneAndNoneAbleIsAbandoned) {
  Waits(100, {ByGone(101), ByThread(102)});
  Runs(102);
  EXPECT_EQ(Verdict(), "");
  Waits(102, {ByThread(100)});
  EXPECT_EQ(Verdict(), "abandoned 101 <- 100,102");
}

TEST_F(Analysis, OneOwnerOfSeveralLocksIsOneFinding) {
  Locks(100, {ByGone(105)}, 0);
  Locks(101, {ByGone(105)}, 0);
  EXPECT_EQ(Verdict(), "abandoned 105 <- 100,101");
}

TEST_F(Analysis, AStallBlamesTheEndOfTheChain) {
  Locks(100, {ByThread(101)});
  Locks(103, {ByThread(101)}, kShort);
  Waits(101, {ByThread(102)});
  Runs(102);
  Runs(104);
  EXPECT_EQ(Verdict(), "stall 102 <- 100,101,103");
}

TEST_F(Analysis, AChainDoesNotGoOnThroughABriefWaitOrOneOfSeveralSuspects) {
  Locks(100, {ByThread(101)});
  Waits(101, {ByThread(102)}, kShort);
  Runs(102);
  Runs(103);
  EXPECT_EQ(Verdict(), "stall 101 <- 100");
  Waits(101, {ByThread(102), ByThread(103)}, kLong, Evidence::kWeak);
  EXPECT_EQ(Verdict(), "stall 101 <- 100");
}

TEST_F(Analysis, WaitersWithNoKnownHolderAreOneFinding) {
  Locks(100, {});
  Runs(101).wait = Runs(100).wait;
  EXPECT_EQ(Verdict(), "stall 100,101");
}

TEST_F(Analysis, NeitherAJoinNorALockThatChangesHandsStalls) {
  Waits(100, {ByThread(101)});
  Locks(102, {ByThread(101)}).unchanged_ns = kShort;
  Runs(101);
  EXPECT_EQ(Verdict(), "");
  EXPECT_EQ(Analyze(inspection, inspection, kThreshold).blocked.size(), 2U);
}

TEST_F(Analysis, ShutdownIsExcusedWhileAThreadKeepsWorking) {
  Waits(100, {ByThread(101), ByThread(102)}).needs_all = true;
  Runs(100).task = Task{.excused_by_progress = true, .age_ns = kLong};
  Runs(101);
  Runs(102);
  EXPECT_EQ(Verdict(), "stall 101,102 <- 100");
  Runs(102).quiet_ns = 0;
  EXPECT_EQ(Verdict(), "");
}

TEST_F(Analysis, TheMostSeriousComesFirst) {
  Locks(100, {});
  Locks(200, {ByGone(201)});
  Locks(300, {ByThread(300)});
  EXPECT_EQ(Verdict(), "deadlock 300; abandoned 201 <- 200; stall 100");
}

TEST_F(Analysis, ActivityIncludesTheCulpritsChildren) {
  Locks(100, {ByThread(101)});
  Runs(101).state = ThreadState::kSleeping;
  Thread& child = Runs(200);
  child.state = ThreadState::kSleeping;
  inspection.processes[1].parent_pid = 100;
  const Inspection before = inspection;
  inspection.time_ns += kSecond;
  const auto activity = [&] { return Analyze(before, inspection, kThreshold).findings.at(0).activity; };
  EXPECT_EQ(activity(), Activity::kIdle);
  child.cpu_ns += kSecond;
  EXPECT_EQ(activity(), Activity::kComputing);
  child.io_bytes += 1 << 20;
  EXPECT_EQ(activity(), Activity::kIo);
}

TEST_F(Analysis, ACulpritThatIsKeptFromTheCpuIsComputing) {
  Locks(100, {ByThread(101)});
  Runs(101).state = ThreadState::kRunning;
  EXPECT_EQ(Analyze(inspection, inspection, kThreshold).findings.at(0).activity, Activity::kComputing);
}

TEST_F(Analysis, AGapIsNotHealthy) {
  Runs(100);
  inspection.gaps = {{GapCode::kProbeOverBudget, "", 0, false}};
  EXPECT_EQ(ExitStatusOf(Analyze(inspection, inspection, kThreshold)), kNoFinding);
  inspection.gaps.push_back({GapCode::kProcessUnreadable, "", 100});
  EXPECT_EQ(ExitStatusOf(Analyze(inspection, inspection, kThreshold)), kCouldNotSee);
}

TEST(Location, IsTheInnermostUserFrameOrElseTheInnermostWithAName) {
  std::vector<Frame> frames = {{}, {.function = "poll"}, {.function = "get", .line = 3}};
  EXPECT_EQ(LocationOf(std::make_shared<std::vector<Frame>>(frames))->function, "poll");
  frames.push_back({.function = "train", .line = 9, .user = true});
  frames.push_back({.function = "main", .line = 20, .user = true});
  EXPECT_EQ(LocationOf(std::make_shared<std::vector<Frame>>(frames))->function, "train");
}

TEST_F(Analysis, ALoopThatPollsKeepsItsAdviceWhileItIsQueuedForACpu) {
  Locks(100, {ByThread(101)});
  Runs(101).loops = true;
  Runs(101).quiet_ns = kLong;
  Inspection before = inspection;
  before.time_ns -= kSecond;
  before.threads[1].state = ThreadState::kSleeping;
  const Report report = Analyze(before, inspection, kThreshold);
  ASSERT_EQ(Verdict(report), "stall 101 <- 100");
  EXPECT_THAT(Worded(report.findings[0].advice), testing::ElementsAre(testing::StartsWith("It sleeps briefly")));
}

}  // namespace
}  // namespace torchbpf
