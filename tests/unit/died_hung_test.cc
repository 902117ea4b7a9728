// What becomes of a hang when its processes end.
#include <gmock/gmock.h>

#include "monitor/daemon_mode.h"
#include "monitor/watch_mode.h"
#include "scripted_job.h"

namespace torchbpf {
namespace {

using testing::ElementsAre;
using testing::EndsWith;

constexpr int kExitWith1 = 1 << 8;

class JobEnd : public ScriptedJob {
 protected:
  void Watch() {
    WatchMode mode(*this, *this, kThreshold);
    Follow(mode, 2 * kLong);
  }
  bool Before(int seconds) const { return time_ < seconds * kSecond; }

  // Makes the other processes children of 100, which lives for that long.
  void Launcher(JobBuilder& job, int seconds) const {
    if (!Before(seconds)) return;
    job.Runs(100);
    for (Process& process : job.inspection.processes) process.parent_pid = process.pid == 100 ? 0 : 100;
  }

  void StallUntil3s() {
    job_ = [this](JobBuilder& job) {
      if (Before(3)) Stall(job, 100, 101);
    };
  }
};

TEST_F(JobEnd, AKilledJobDiedHungAndTheLastReportHasItsFinding) {
  StallUntil3s();
  Watch();
  EXPECT_THAT(events_, ElementsAre("100 appeared stall", "3200 ended stall"));
  EXPECT_THAT(reports_, ElementsAre("100 [stall 101 <- 100]", "3200 [stall 101 <- 100]"));
  EXPECT_TRUE(report_.job_ended);
  EXPECT_EQ(ExitStatusOf(report_), kFinding);
  EXPECT_EQ(Milliseconds(), 3200);
}

TEST_F(JobEnd, SoDidOneThatFailedOnATimeout) {
  StallUntil3s();
  exit_statuses_ = [](int /*pid*/) { return kExitWith1; };
  Watch();
  EXPECT_EQ(events_.back(), "3200 ended stall");
}

TEST_F(JobEnd, AStallClearsIfTheJobExitsNormallyEvenIfItsStatusComesLate) {
  StallUntil3s();
  exit_statuses_ = [&](int /*pid*/) { return Before(4) ? std::nullopt : std::optional(0); };
  Watch();
  EXPECT_THAT(events_, ElementsAre("100 appeared stall", "4000 cleared stall"));
  EXPECT_EQ(ExitStatusOf(report_), kNoFinding);
}

TEST_F(JobEnd, AJobThatFailsSomeTimeAfterItsWaiterGaveUpDiedHung) {
  job_ = [this](JobBuilder& job) {
    if (Before(3)) Stall(job, 100, 101);
    if (!Before(30)) return;
    job.Runs(100);
    job.Runs(101).quiet_ns = kLong;
  };
  Watch();
  EXPECT_THAT(events_, ElementsAre("100 appeared stall", EndsWith("cleared stall"), EndsWith("ended stall")));
  EXPECT_EQ(ExitStatusOf(report_), kFinding);
}

TEST_F(JobEnd, WithNoStatusAtAllTheFindingStands) {
  StallUntil3s();
  exit_statuses_ = [](int /*pid*/) { return std::nullopt; };
  Watch();
  EXPECT_EQ(events_.back(), "5200 ended stall");
}

TEST_F(JobEnd, TheSuccessThatItsParentHasSeenStandsInForThoseStatuses) {
  StallUntil3s();
  exit_statuses_ = [](int /*pid*/) { return std::nullopt; };
  parent_sees_end_at_ = 4 * kSecond;
  succeeds_ = true;
  Watch();
  EXPECT_THAT(events_.back(), testing::EndsWith("cleared stall"));
}

TEST_F(JobEnd, AProvenDeadlockIsNotClearedByAHandlerThatExitsWith0) {
  job_ = [&](JobBuilder& job) {
    if (Before(3)) Deadlock(job);
  };
  exit_statuses_ = [](int /*pid*/) { return 0; };
  Watch();
  EXPECT_EQ(events_.back(), "3200 ended deadlock");
}

TEST_F(JobEnd, AJobThatFailsAfterItsStallHasClearedDidNotDieHung) {
  job_ = [&](JobBuilder& job) {
    if (Before(6)) Stall(job, 100, 101, Before(3) ? kLong : 0);
    if (Before(6) && !Before(3)) job.Moves(101);
  };
  Watch();
  EXPECT_THAT(events_, ElementsAre("100 appeared stall", "3300 cleared stall"));
  EXPECT_EQ(ExitStatusOf(report_), kNoFinding);
}

TEST_F(JobEnd, AJobThatIsKilledBitByBitIsNeverClear) {
  job_ = [&](JobBuilder& job) {
    if (Before(3)) Stall(job, 200, 300);
    if (Before(6)) job.Runs(200);
    Launcher(job, 36);
  };
  Watch();
  EXPECT_THAT(events_, ElementsAre("100 appeared stall", "36200 ended stall"));
  EXPECT_THAT(reports_, testing::Each(EndsWith("[stall 300 <- 200]")));
}

TEST_F(JobEnd, AWaiterThatIsLeftByAKilledCulpritIsTheSameHang) {
  job_ = [&](JobBuilder& job) {
    if (Before(3)) {
      Stall(job, 100, 200);
    } else if (Before(9)) {
      job.Runs(100);
      if (!Before(5)) job.Locks(100, {ByGone(200)});
    }
  };
  Watch();
  EXPECT_THAT(events_, ElementsAre("100 appeared stall", EndsWith("changed abandoned"), EndsWith("ended abandoned")));
}

TEST_F(JobEnd, AHangClearsOnceItsJobHasOutlivedTheKilling) {
  job_ = [&](JobBuilder& job) {
    if (Before(3)) Deadlock(job, 200, 201);
    Launcher(job, 1000);
  };
  Watch();
  EXPECT_THAT(events_, ElementsAre("100 appeared deadlock", "38200 cleared deadlock"));
}

TEST_F(JobEnd, AWaiterThatKillsItsCulpritAndGoesOnHasResolvedTheStall) {
  job_ = [&](JobBuilder& job) {
    if (Before(3)) Stall(job, 100, 200);
    Launcher(job, 20);
  };
  Watch();
  EXPECT_THAT(events_, ElementsAre("100 appeared stall", "8200 cleared stall"));
}

TEST_F(JobEnd, SoHasOneThatThenExitsNormally) {
  job_ = [&](JobBuilder& job) {
    if (Before(3)) Stall(job, 100, 200);
    Launcher(job, 3);
  };
  exit_statuses_ = [](int pid) { return pid == 100 ? 0 : SIGTERM; };
  Watch();
  EXPECT_EQ(events_.back(), "3200 cleared stall");
}

TEST_F(JobEnd, RestartedWorkersThatHangAgainAreANewHang) {
  job_ = [&](JobBuilder& job) {
    const int worker = Before(3) ? 200 : 300;
    if (Before(3) || !Before(10)) {
      Deadlock(job, worker, worker + 1);
      job.Waits(100, {ByThread(worker)});
    }
    Launcher(job, 1000);
  };
  Watch();
  EXPECT_THAT(events_, ElementsAre("100 appeared deadlock", "10300 appeared deadlock"));
  EXPECT_EQ(reports_.back(), "10300 [deadlock 300,301 <- 100]");
}

TEST_F(JobEnd, OneOfTwoJobsDiesHungAndTheOtherEndsWell) {
  job_ = [&](JobBuilder& job) {
    if (Before(3)) Deadlock(job);
    if (Before(9)) job.Runs(200);
  };
  Watch();
  EXPECT_THAT(events_, ElementsAre("100 appeared deadlock", "3200 ended deadlock"));
  EXPECT_EQ(reports_.back(), "9200 [deadlock 100,101]");
  EXPECT_TRUE(report_.job_ended);
}

TEST_F(JobEnd, UnderRunAHangThatOutlivesTheChildStands) {
  job_ = [](JobBuilder& job) { Deadlock(job); };
  parent_sees_end_at_ = 3 * kSecond;
  Watch();
  EXPECT_THAT(events_, ElementsAre("100 appeared deadlock", "3000 ended deadlock"));
}

TEST_F(JobEnd, TheDaemonTellsAJobThatDiedHungFromOneThatEndedWell) {
  job_ = [&](JobBuilder& job) {
    if (Before(30)) Stall(job, 100, 101);
    if (Before(60)) Stall(job, 200, 201);
  };
  exit_statuses_ = [](int pid) { return pid == 100 ? SIGKILL : 0; };
  DaemonMode mode(*this, *this, kThreshold);
  Follow(mode, 2 * kLong);
  EXPECT_THAT(events_, ElementsAre("0 appeared stall", "0 appeared stall", "30000 ended stall", "60000 cleared stall"));
}

}  // namespace
}  // namespace torchbpf
