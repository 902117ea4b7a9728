// Verdicts on made-up timelines, whose true losses can be worked out by hand.
#include <gmock/gmock.h>

#include <functional>

#include "analysis/analysis.h"
#include "job_builder.h"
#include "report/html.h"
#include "report/text.h"
#include "slow/verdict.h"
#include "snapshot/snapshot_file.h"
#include "timeline_builder.h"

namespace torchbpf {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

constexpr int kCollectiveLine = 99;

// In each step every rank computes for 20 ms, does its `extra`, and waits for the last one and for the transfer.
Snapshot Lockstep(int size, const std::function<Work(int rank, int step)>& extra, int transfer_ms = 1) {
  Inspection inspection;
  for (int rank = 0; rank < size; ++rank) {
    const int pid = 100 + rank;
    inspection.processes.push_back({.pid = pid});
    inspection.threads.push_back({.pid = pid, .tid = pid});
    inspection.ranks.push_back({.rank = rank, .pid = pid});
    inspection.timelines.push_back({.pid = pid, .tid = pid, .steps = 240});
  }
  for (int step = 0; step < 240; ++step) {
    int longest = 0;
    for (int rank = 0; rank < size; ++rank) longest = std::max(longest, extra(rank, step).milliseconds);
    for (int rank = 0; rank < size; ++rank) {
      const Work own = extra(rank, step);
      const Work wait{TimeUse::kCollective, longest - own.milliseconds + transfer_ms, kCollectiveLine};
      for (const Work& work : {Work{TimeUse::kCompute, 20}, own, wait}) Spend(work, inspection.timelines[rank]);
    }
  }
  return {.threshold_ns = 10 * kSecond, .inspections = {inspection, inspection}};
}

std::vector<int> CulpritRanks(const Finding& finding) {
  std::vector<int> ranks(finding.culprits.size());
  std::ranges::transform(finding.culprits, ranks.begin(), [](const Entry& entry) { return entry.rank.value_or(-1); });
  return ranks;
}

void ExpectOneLoss(const Report& report, const std::string& cause, double share) {
  ASSERT_EQ(report.findings.size(), 1);
  EXPECT_EQ(report.findings[0].cause, cause);
  EXPECT_NEAR(report.findings[0].lost_share.value_or(0), share, 0.03);
}

TEST(Slow, NamesTheLineThatDiffersAndNotTheLongestOne) {
  const Report report = Judge(Lockstep(3, [](int rank, int) { return Work{TimeUse::kCompute, rank == 2 ? 7 : 0, 5}; }));
  ASSERT_NO_FATAL_FAILURE(ExpectOneLoss(report, "compute", 7.0 / 28));
  EXPECT_THAT(CulpritRanks(report.findings[0]), ElementsAre(2));
  EXPECT_EQ(report.findings[0].culprits[0].location->line, 5);
  EXPECT_EQ(report.findings[0].waiters.size(), 2);
}

TEST(Slow, TheSameWorkMayTakeALittleLongerOnOneCpu) {
  const auto late_by = [](int milliseconds, int line) {
    return Judge(Lockstep(2, [=](int rank, int) { return Work{TimeUse::kCompute, rank * milliseconds, line}; }));
  };
  EXPECT_THAT(late_by(4, 1).findings, IsEmpty());
  ExpectOneLoss(late_by(4, 5), "compute", 4.0 / 25);
  ExpectOneLoss(late_by(9, 1), "compute", 9.0 / 30);
}

TEST(Slow, AGainIsOnlyAsLargeAsTheNextSlowestRankAllows) {
  const auto extra = [](int rank, int) {
    return rank == 0 ? Work{TimeUse::kIo, 79, 5} : Work{TimeUse::kInput, rank == 1 ? 29 : 0, 6};
  };
  ExpectOneLoss(Judge(Lockstep(4, extra)), "io", 0.5);
}

TEST(Slow, TwoRanksThatAreEquallyLateDoNotExcuseEachOther) {
  const auto extra = [](int rank, int) { return Work{rank == 0 ? TimeUse::kIo : TimeUse::kGc, rank < 2 ? 21 : 0, 5}; };
  EXPECT_EQ(Judge(Lockstep(4, extra)).findings.size(), 2);
}

TEST(Slow, RarePausesOfManyRanksAddUp) {
  const auto extra = [](int rank, int step) { return Work{TimeUse::kGc, step % 48 == 3 * rank ? 63 : 0, 5}; };
  const Report report = Judge(Lockstep(16, extra));
  ASSERT_NO_FATAL_FAILURE(ExpectOneLoss(report, "gc", 0.5));
  EXPECT_EQ(report.findings[0].culprits.size(), 16);
}

TEST(Slow, WorkThatAllRanksDoTogetherIsNoFinding) {
  for (const TimeUse use : {TimeUse::kCompute, TimeUse::kSleep, TimeUse::kSharedCpu}) {
    const Report report = Judge(Lockstep(3, [&](int, int step) { return Work{use, step % 10 == 0 ? 500 : 0, 5}; }));
    EXPECT_THAT(report.findings, IsEmpty());
    EXPECT_EQ(ExitStatusOf(report), kNoFinding);
  }
}

TEST(Slow, TheNetworkIsNotBlamedWhileARankIsUnseen) {
  Snapshot snapshot = Lockstep(
      2, [](int, int) { return Work(); }, 80);
  ExpectOneLoss(Judge(snapshot), "network", 0.8);
  snapshot.inspections.back().gaps.push_back({GapCode::kRankUnseen, "rank 2 is elsewhere"});
  EXPECT_EQ(ExitStatusOf(Judge(snapshot)), kCouldNotSee);
}

// A job of pid 100 that has spent a minute waiting for input from pid 200, and is now as `script` says.
Snapshot AfterAMinuteOfInput(std::optional<int64_t> steps, const std::function<void(JobBuilder&)>& script) {
  JobBuilder job;
  for (const int tid : {100, 200}) {
    job.Runs(tid).quiet_ns = 0;
    job.Runs(tid).moved = true;
  }
  script(job);
  Timeline& timeline = job.inspection.timelines.emplace_back(Timeline{.pid = 100, .tid = 100, .steps = steps});
  Spend({TimeUse::kInput, 59'000, 5}, timeline);
  timeline.occupations[0].end_pid = timeline.occupations[0].end_tid = 200;
  Spend({TimeUse::kCompute, 1'000}, timeline);
  return {.threshold_ns = kThreshold, .inspections = {job.inspection, job.inspection}};
}

std::string AfterWaiting(std::optional<int64_t> steps, Nanos waited, Nanos provider_quiet = 0) {
  return JobBuilder::Verdict(Judge(AfterAMinuteOfInput(steps, [&](JobBuilder& job) {
    job.Locks(100, {ByThread(200)}, waited);
    job.Runs(100).quiet_ns = waited;
    job.Runs(200).quiet_ns = provider_quiet;
  })));
}

TEST(Slow, ADeadlockBesideTrainingIsReportedWithItsSlowness) {
  const Report report = Judge(AfterAMinuteOfInput(100, [](JobBuilder& job) {
    job.Locks(101, {ByThread(102)});
    job.Locks(102, {ByThread(101)});
  }));
  EXPECT_EQ(JobBuilder::Verdict(report), "deadlock 101,102; slow 200 <- 100");
  EXPECT_THAT(RenderText(report, {}), testing::MatchesRegex("DEADLOCK.*waits for.*SLOW.*"));
  EXPECT_THAT(RenderHtml(report, {}, "", false), testing::HasSubstr("kind deadlock"));
}

TEST(Slow, ADeadlockOfTheTrainingThreadIsTheWholeReport) {
  const Report report = Judge(AfterAMinuteOfInput(100, [](JobBuilder& job) {
    job.Locks(100, {ByThread(101)}, kShort);
    job.Locks(101, {ByThread(100)}, kShort);
  }));
  EXPECT_EQ(JobBuilder::Verdict(report), "deadlock 100,101");
  EXPECT_FALSE(report.pace);
}

TEST(Slow, AWaitThatEveryStepHasIsNoStall) {
  EXPECT_EQ(AfterWaiting(5, 11 * kSecond), "slow 200 <- 100");
  EXPECT_EQ(AfterWaiting(5, 11 * kSecond, 11 * kSecond), "slow 200 <- 100");
}

TEST(Slow, AWaitOfManyStepsIsAStall) {
  EXPECT_THAT(AfterWaiting(100, 11 * kSecond), testing::StartsWith("stall 200 <- 100"));
  EXPECT_EQ(AfterWaiting(100, 11 * kSecond, 11 * kSecond), "stall 200 <- 100");
}

TEST(Slow, WithoutStepsOnlyAWaitBehindWorkIsNoStall) {
  EXPECT_EQ(AfterWaiting(std::nullopt, 11 * kSecond), "slow 200 <- 100");
  EXPECT_EQ(AfterWaiting(std::nullopt, 11 * kSecond, 11 * kSecond), "stall 200 <- 100");
  EXPECT_THAT(AfterWaiting(std::nullopt, 90 * kSecond), testing::StartsWith("stall 200 <- 100"));
}

TEST(Slow, ADamagedTimelineIsRefused) {
  const Snapshot whole = Lockstep(1, [](int, int) { return Work(); });
  EXPECT_TRUE(ParseSnapshot(SerializeSnapshot(whole)).ok());
  for (const auto& damage : std::vector<std::function<void(Timeline&)>>{
           [](Timeline& timeline) { timeline.order[0] = 2; }, [](Timeline& timeline) { timeline.order.pop_back(); },
           [](Timeline& timeline) { timeline.durations_ns[0] = Nanos{1} << 60; },
           [](Timeline& timeline) {
             timeline.nccl_calls_ns = {2, 1};
           }}) {
    Snapshot snapshot = whole;
    damage(snapshot.inspections.back().timelines[0]);
    EXPECT_THAT(std::string(ParseSnapshot(SerializeSnapshot(snapshot)).status().message()),
                testing::HasSubstr("timeline"));
  }
}

}  // namespace
}  // namespace torchbpf
