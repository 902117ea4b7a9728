// When each mode of the monitor inspects, and what it says, on a clock of the test's own.
#include <gmock/gmock.h>

#include "monitor/daemon_mode.h"
#include "monitor/once_mode.h"
#include "monitor/record_mode.h"
#include "monitor/watch_mode.h"
#include "scripted_job.h"

namespace torchbpf {
namespace {

using testing::ElementsAre;
using testing::EndsWith;
using testing::IsEmpty;

class Once : public ScriptedJob {
 protected:
  std::string Verdict(Nanos limit = kLong) {
    OnceMode mode(*this, *this, kThreshold);
    Follow(mode, limit);
    return JobBuilder::Verdict(Analyze(history_, kThreshold));
  }
};

TEST_F(Once, TwoInspectionsAndNoProbeConfirmADeadlock) {
  job_ = [](JobBuilder& job) { Deadlock(job); };
  EXPECT_EQ(Verdict(), "deadlock 100,101");
  EXPECT_THAT(inspections_, ElementsAre(0, 100));
  EXPECT_THAT(probes_, IsEmpty());
}

TEST_F(Once, ReturnsEarlyIfNothingWaits) {
  EXPECT_EQ(Verdict(), "");
  EXPECT_THAT(inspections_, ElementsAre(0, 100, 200, 300));
  EXPECT_THAT(probes_, ElementsAre("100 syscalls"));
  EXPECT_EQ(history_.inspections.size(), 2);
}

TEST_F(Once, ReturnsEarlyIfEveryWaitIsANewOne) {
  job_ = [](JobBuilder& job) { Stall(job, 100, 101, kMillisecond); };
  EXPECT_EQ(Verdict(), "");
  EXPECT_EQ(Milliseconds(), 300);
}

TEST_F(Once, WatchesAWaitWithNoAgeUntilItPassesTheThreshold) {
  job_ = [&](JobBuilder& job) { Stall(job, 100, 101, time_); };
  EXPECT_EQ(Verdict(), "stall 101 <- 100");
  EXPECT_GE(time_, kThreshold);
  EXPECT_LE(time_, kThreshold + 500 * kMillisecond);
}

TEST_F(Once, WatchesACallToAnotherHostUntilItPassesTheThreshold) {
  job_ = [&](JobBuilder& job) {
    job.Waits(100, {{.kind = Party::Kind::kOutside}}, time_).kind = WaitKind::kRemoteCall;
    job.inspection.gaps.push_back({GapCode::kRemoteCallUnseen, "pid 100 waits for a Ray task", 100});
  };
  EXPECT_EQ(Verdict(), "");
  EXPECT_GE(time_, kThreshold);
}

TEST_F(Once, WatchesACulpritThatRunsForWhetherItGetsSomewhere) {
  job_ = [&](JobBuilder& job) {
    Stall(job, 100, 101, kLong + time_);
    job.Runs(101).results_watched_ns = time_;
  };
  EXPECT_EQ(Verdict(), "stall 101 <- 100");
  EXPECT_THAT(Milliseconds(), testing::AllOf(testing::Ge(3000), testing::Le(3600)));
}

TEST_F(Once, RaisesNoAlarmBeforeASlowOutputHasGrown) {
  job_ = [&](JobBuilder& job) {
    Stall(job, 100, 101, kLong + time_);
    job.Runs(101).results_watched_ns = time_;
    if (time_ >= 2 * kSecond) job.Runs(101).result = Result{Advice{"subtasks_finish"}};
  };
  EXPECT_EQ(Verdict(), "");
  EXPECT_THAT(events_, IsEmpty());
}

TEST_F(Once, ReturnsWhenAWatchedWaitEnds) {
  job_ = [&](JobBuilder& job) { Stall(job, 100, 101, time_ < 3 * kSecond ? time_ : 0); };
  EXPECT_EQ(Verdict(), "");
  EXPECT_GE(Milliseconds(), 3000);
  EXPECT_LE(Milliseconds(), 3500);
}

TEST_F(Once, GivesUpASecondPastTheThreshold) {
  questions_ = [] { return OpenQuestions{.lock_file = true}; };
  EXPECT_EQ(Verdict(), "");
  EXPECT_GE(time_, kThreshold + kSecond);
  EXPECT_LE(time_, kThreshold + 1100 * kMillisecond);
}

TEST_F(Once, SlowArmingDoesNotUseUpTheThreshold) {
  arming_takes_ = 5 * kSecond;
  job_ = [&](JobBuilder& job) { Stall(job, 100, 101, std::max<Nanos>(time_ - 5100 * kMillisecond, 0)); };
  EXPECT_EQ(Verdict(), "stall 101 <- 100");
  EXPECT_EQ(inspections_[2], 5200);
}

TEST_F(Once, ASleepingCulpritGetsAFewInspectionsToShowALockFile) {
  questions_ = [] { return OpenQuestions{.lock_file = true}; };
  job_ = [](JobBuilder& job) {
    Stall(job, 100, 101);
    job.Waits(101, {}).kind = WaitKind::kSleep;
  };
  EXPECT_EQ(Verdict(), "stall 101 <- 100");
  EXPECT_EQ(inspections_.size(), 6);
}

TEST_F(Once, EndsWithTheJob) {
  job_ = [&](JobBuilder& job) {
    if (time_ < 2 * kSecond) Stall(job, 100, 101, time_);
  };
  EXPECT_EQ(Verdict(), "");
  EXPECT_THAT(history_.inspections.back().threads, IsEmpty());
  EXPECT_LE(Milliseconds(), 2500);
}

TEST_F(Once, HasTwoInspectionsEvenIfStoppedAtOnce) {
  EXPECT_EQ(Verdict(/*limit=*/0), "");
  EXPECT_THAT(inspections_, ElementsAre(0, 0));
}

class WhileRecording : public ScriptedJob {};

TEST_F(WhileRecording, InspectionsAreRareAndUnjudgedAndTheLastComesWhenTheTimeIsUp) {
  job_ = [](JobBuilder& job) { Deadlock(job); };
  inspection_cost_ = 10 * kMillisecond;
  RecordMode mode(*this, 11 * kSecond, 400);
  Follow(mode);
  EXPECT_THAT(inspections_, ElementsAre(0, 1000, 2000, 6000, 10'000, 11'000));
  EXPECT_THAT(events_, IsEmpty());
  EXPECT_THAT(probes_, IsEmpty());
}

TEST_F(WhileRecording, TheEndOfTheJobEndsIt) {
  job_ = [&](JobBuilder& job) {
    if (time_ < 1500 * kMillisecond) job.Runs(100);
  };
  RecordMode mode(*this, kLong, 400);
  Follow(mode);
  EXPECT_THAT(inspections_, ElementsAre(0, 1000, 2000));
}

class Watching : public ScriptedJob {
 protected:
  void Watch(Nanos limit, Nanos threshold = kThreshold) {
    WatchMode mode(*this, *this, threshold);
    Follow(mode, limit);
  }
  bool Within(int from, int to) const { return from <= Milliseconds() && Milliseconds() < to; }
};

TEST_F(Watching, ArmsAfterTheFirstInspectionAndReportsAfterTheSecond) {
  Watch(3 * kSecond);
  EXPECT_THAT(inspections_, ElementsAre(0, 100, 200, 1200, 2200));
  EXPECT_THAT(probes_, ElementsAre("0 everything"));
  EXPECT_THAT(reports_, ElementsAre("100 []"));
}

TEST_F(Watching, CostlyInspectionsComeLessOftenButFourTimesInAThreshold) {
  inspection_cost_ = 10 * kMillisecond;
  Watch(120 * kSecond);
  EXPECT_EQ(InspectionsBetween(20 * kSecond, 120 * kSecond), 50);
  inspection_cost_ = kSecond;
  Watch(240 * kSecond);
  EXPECT_EQ(InspectionsBetween(140 * kSecond, 240 * kSecond), 40);
}

TEST_F(Watching, AQuickSecondInspectionConfirmsADeadlockAndItsClearing) {
  job_ = [&](JobBuilder& job) {
    job.Runs(100);
    if (Within(3000, 6000)) Deadlock(job);
  };
  Watch(10 * kSecond);
  EXPECT_THAT(events_, ElementsAre("3300 appeared deadlock", "6400 cleared deadlock"));
  EXPECT_THAT(reports_, ElementsAre("100 []", "3300 [deadlock 100,101]", "6400 []"));
  EXPECT_EQ(ExitStatusOf(report_), kNoFinding);
}

TEST_F(Watching, AJobThatAlwaysLooksSuspiciousGetsOneQuickLookAtATime) {
  job_ = [&](JobBuilder& job) {
    const int first = 100 * static_cast<int>(inspections_.size());
    Deadlock(job, first, first + 1);
  };
  Watch(13 * kSecond);
  EXPECT_EQ(InspectionsBetween(2 * kSecond, 13 * kSecond), 20);
  EXPECT_THAT(events_, IsEmpty());
}

TEST_F(Watching, OneInspectionWithoutAStallDoesNotClearIt) {
  job_ = [&](JobBuilder& job) { Stall(job, 100, 101, Milliseconds() == 2200 ? 0 : kLong); };
  Watch(5 * kSecond);
  EXPECT_THAT(inspections_, testing::Contains(2300));
  EXPECT_THAT(reports_, ElementsAre("100 [stall 101 <- 100]"));
}

TEST_F(Watching, AStallThatBecomesADeadlockHasChangedAndNotCleared) {
  job_ = [&](JobBuilder& job) { Within(0, 3000) ? Stall(job, 100, 101) : Deadlock(job); };
  Watch(6 * kSecond);
  EXPECT_THAT(events_, ElementsAre("100 appeared stall", "3300 changed deadlock"));
}

TEST_F(Watching, AStallIsReportedOnceMoreWhenItsCulpritTurnsOutToPollForAFile) {
  job_ = [&](JobBuilder& job) {
    Stall(job, 100, 101);
    job.Waits(101, {}).kind = Within(3000, 5000) || Within(7000, 9000) ? WaitKind::kFilePoll : WaitKind::kSleep;
  };
  Watch(9 * kSecond);
  EXPECT_THAT(events_, ElementsAre("100 appeared stall", "3200 changed stall"));
}

TEST_F(Watching, TwoStallsThatBecomeOneAreReportedAsOneAtOnce) {
  job_ = [&](JobBuilder& job) {
    Stall(job, 100, 101);
    Stall(job, 102, Within(0, 3000) ? 103 : 100);
  };
  Watch(6 * kSecond);
  ASSERT_EQ(reports_.size(), 2);
  EXPECT_THAT(reports_[1], EndsWith(" [stall 101 <- 100,102]"));
  EXPECT_THAT(events_, ElementsAre("100 appeared stall", "100 appeared stall", EndsWith("changed stall")));
}

TEST_F(Watching, AnotherWaiterIsReportedOnceTwoInspectionsAgree) {
  job_ = [&](JobBuilder& job) {
    Stall(job, 100, 101);
    if (Within(3000, 6000)) Stall(job, 102, 101);
  };
  Watch(6 * kSecond);
  EXPECT_THAT(reports_, ElementsAre("100 [stall 101 <- 100]", EndsWith(" [stall 101 <- 100,102]")));
}

TEST_F(Watching, AGapIsReportedOnceTwoInspectionsAgreeAndOutlastsTheJob) {
  job_ = [&](JobBuilder& job) {
    if (Within(0, 8000)) job.Runs(100);
    if (Within(1200, 1250) || Within(4000, 8000)) {
      job.inspection.gaps.push_back({.pid = 100, .could_hide_finding = true});
    }
  };
  Watch(kLong);
  EXPECT_THAT(reports_, ElementsAre("100 []", "4400 []"));
  EXPECT_EQ(ExitStatusOf(report_), kCouldNotSee);
}

TEST_F(Watching, RunEndsAsSoonAsItsChildDoesWhateverThatLeavesBehind) {
  parent_sees_end_at_ = 2500 * kMillisecond;
  Watch(kLong);
  EXPECT_THAT(inspections_, ElementsAre(0, 100, 200, 1200, 2200, 2500));
}

TEST_F(Watching, AnErrorOfTheSourceEndsIt) {
  source_fails_at_ = 2 * kSecond;
  Watch(kLong);
  EXPECT_EQ(status_.message(), "no inspection");
  EXPECT_EQ(Milliseconds(), 2200);
}

class Training : public Watching {
 protected:
  Training() {
    inspection_cost_ = 10 * kMillisecond;
    steps_ = [this] { return std::map<int, int64_t>{{100, std::min(time_, stops_at_) / (100 * kMillisecond)}}; };
  }
  int FirstEvent() const { return events_.empty() ? -1 : std::stoi(events_[0]); }

  Nanos stops_at_ = kNever;
};

TEST_F(Training, AJobThatStepsIsInspectedEvery25SecondsAndKeepsOnlyTheProbesThatRecord) {
  Watch(200 * kSecond);
  EXPECT_EQ(InspectionsBetween(25 * kSecond, 200 * kSecond), 7);
  EXPECT_THAT(probes_, ElementsAre("0 everything", "6000 histories"));
}

// Its wait has no age until an inspection has seen it, as one that spins has none.
TEST_F(Training, AWaitThatStopsTheStepsIsReportedWithinTwoSecondsOfTheThreshold) {
  stops_at_ = 41'300 * kMillisecond;
  Nanos first_seen = kNever;
  job_ = [&](JobBuilder& job) {
    if (time_ < stops_at_) return static_cast<void>(job.Runs(100));
    if (inspections_.back() == Milliseconds()) first_seen = std::min(first_seen, time_);
    Stall(job, 100, 101, std::max<Nanos>(time_ - first_seen, 0));
  };
  Watch(60 * kSecond);
  EXPECT_THAT(FirstEvent(), testing::AllOf(testing::Ge(51'300), testing::Le(53'300)));
  EXPECT_THAT(probes_.back(), EndsWith("everything"));
}

TEST_F(Training, SoIsAStallBesideTheStepsAtAPlaceWhereTheThreadOftenWaits) {
  job_ = [&](JobBuilder& job) {
    job.Runs(100);
    job.Runs(102);
    const Nanos began = Within(10'000, 14'000) ? 10 * kSecond : time_ >= 61 * kSecond ? 61 * kSecond : kNever;
    began != kNever ? static_cast<void>(job.Locks(101, {ByThread(102)}, time_ - began))
                    : static_cast<void>(job.Runs(101));
  };
  Watch(90 * kSecond);
  EXPECT_THAT(FirstEvent(), testing::AllOf(testing::Ge(71'000), testing::Le(73'000)));
}

TEST_F(Training, ABusyUserOfAGpuThatTakesNoStepsKeepsTheInspectionsComing) {
  job_ = [](JobBuilder& job) {
    job.Runs(100);
    job.inspection.threads.push_back({.pid = 200, .tid = 200, .busy = true});
    job.inspection.devices.push_back({.pid = 200});
  };
  Watch(120 * kSecond);
  EXPECT_EQ(InspectionsBetween(20 * kSecond, 120 * kSecond), 50);
}

class OnAHost : public ScriptedJob {
 protected:
  static constexpr Nanos kTwoMinutes = 120 * kSecond;

  void Serve(Nanos limit) {
    inspection_cost_ = 5 * kMillisecond;
    DaemonMode mode(*this, *this, kTwoMinutes);
    Follow(mode, limit);
  }
};

TEST_F(OnAHost, AHealthyJobIsScannedOftenInspectedSeldomAndNeverTraced) {
  Serve(600 * kSecond);
  EXPECT_EQ(scans_, 400);
  EXPECT_EQ(InspectionsBetween(kSecond, 600 * kSecond), 29);
  EXPECT_THAT(probes_, ElementsAre("0 lifecycle"));
  EXPECT_EQ(history_.inspections.size(), 4);
}

TEST_F(OnAHost, ANewJobIsInspectedAtOnceAndTheDaemonOutlivesIt) {
  job_ = [&](JobBuilder& job) {
    if (time_ >= 7 * kSecond && time_ < 11 * kSecond) job.Runs(100);
  };
  Serve(40 * kSecond);
  EXPECT_THAT(inspections_, ElementsAre(0, 7500, 12000, 32000));
}

TEST_F(OnAHost, ADeadlockIsInspectedWhenAScanSeesItsThreadsStop) {
  job_ = [&](JobBuilder& job) {
    job.Runs(100);
    job.Runs(101);
    if (time_ >= 44 * kSecond) Deadlock(job);
  };
  Serve(kLong);
  EXPECT_THAT(events_, ElementsAre("45100 appeared deadlock"));
}

TEST_F(OnAHost, AStallIsFoundAsItPassesTheThreshold) {
  job_ = [&](JobBuilder& job) { Stall(job, 100, 101, time_ + 7 * kSecond); };
  Serve(2 * kTwoMinutes);
  EXPECT_THAT(events_, ElementsAre("113020 appeared stall"));
}

TEST_F(OnAHost, ARetriedWaitHasItsWakeupsTracedFromItsStartAndNoSyscall) {
  questions_ = [&] {
    return OpenQuestions{.polls = {{.tid = 100, .kind = SuspectedPoll::Kind::kRetries, .lasted_ns = time_}}};
  };
  job_ = [&](JobBuilder& job) { job.Locks(100, {}, tracing_.wakeups ? time_ - 2 * kSecond : 0); };
  Serve(600 * kSecond);
  EXPECT_THAT(probes_, ElementsAre("0 lifecycle", "2000 wakeups"));
  EXPECT_THAT(events_, ElementsAre("122020 appeared stall"));
}

TEST_F(OnAHost, AWaitIsAStallBeforeItsGroupsShorterTimeoutEndsIt) {
  job_ = [&](JobBuilder& job) {
    const StoreId store = StoreId::Tcp("master", 29500);
    const Operation operation{.kind = CollectiveKind::kAllReduce, .sequence = 1};
    job.Runs(200);
    job.inspection.ranks = {{.job = store, .pid = 100}, {.job = store, .rank = 1, .pid = 200}};
    job.inspection.groups = {
        {.job = store, .ranks = std::vector{0, 1}, .members = {{.issued = 1, .pending = {operation}}, {.rank = 1}}}};
    job.Locks(100, {}, time_).in_group = GroupWait{.operation = operation, .timeout_in_ns = 40 * kSecond - time_};
  };
  Serve(39 * kSecond);
  EXPECT_THAT(events_, ElementsAre("30100 appeared stall"));
}

TEST_F(OnAHost, AFailureIsTriedAgainButNotForEver) {
  tries_again_ = true;
  source_fails_at_ = 10 * kSecond;
  source_recovers_at_ = 50 * kSecond;
  Serve(100 * kSecond);
  EXPECT_TRUE(status_.ok());
  EXPECT_EQ(InspectionsBetween(50 * kSecond, 100 * kSecond), 3);
  source_fails_at_ = 110 * kSecond;
  source_recovers_at_ = kNever;
  Serve(3600 * kSecond);
  EXPECT_EQ(status_.message(), "no inspection");
}

TEST_F(OnAHost, RanksThatIssueNothingForTheThresholdAreNoticedOnce) {
  job_ = [&](JobBuilder& job) {
    job.Runs(100);
    job.inspection.ranks.push_back({.job = StoreId::Tcp("master", 29500), .pid = 100});
    job.inspection.groups.push_back({.job = StoreId::Tcp("master", 29500),
                                     .ranks = std::vector{0, 1},
                                     .members = {{.issued = std::min<int64_t>(time_ / kSecond, 30)}}});
  };
  Serve(600 * kSecond);
  EXPECT_THAT(events_, ElementsAre("160000 no progress 100"));
}

}  // namespace
}  // namespace torchbpf
