// When the daemon looks and traces, and what it takes for one hang.
#include <gtest/gtest.h>
#include <sys/syscall.h>

#include "daemon/hangs.h"
#include "daemon/jobs.h"
#include "daemon/spells.h"
#include "daemon/vigil.h"
#include "job_builder.h"
#include "process/cgroups.h"
#include "snapshot/snapshot_file.h"
#include "snapshot/subset.h"

namespace torchbpf {
namespace {

constexpr Nanos kDaemonThreshold = 120 * kSecond;

// One thread, on a clock of the test's own. Looks cost 5 ms.
class Pulses : public testing::Test, public JobBuilder {
 protected:
  Pulses() { Runs(100); }

  // Returns how many looks there were.
  int Pass(int seconds, bool busy, uint64_t place = 0) {
    int looks = 0;
    for (int second = 0; second < seconds; ++second) {
      look.time_ns += kSecond;
      pulse_.flags = busy ? PULSE_WATCHED : PULSE_WATCHED | PULSE_ASLEEP;
      pulse_.sleeps += busy ? 10 : 0;
      pulse_.cpu_ns += busy ? kSecond : 0;
      pulse_.place = place;
      vigil_.OnPulse(look.time_ns, {pulse_});
      if (look.time_ns < vigil_.next_look()) continue;
      vigil_.OnLook(look, 5 * kMillisecond);
      ++looks;
    }
    return looks;
  }

  Vigil vigil_{kDaemonThreshold};
  pulse_record pulse_{.pid = 100, .tid = 100, .syscall = SYS_futex};
};

TEST_F(Pulses, ASteadyJobAndALongWaitAreBothLookedAtRarely) {
  EXPECT_LE(Pass(600, true), 31);
  Locks(100, {}, 2 * kDaemonThreshold);
  EXPECT_LE(Pass(600, false), 31);
}

TEST_F(Pulses, ANewKindOfSleepIsLookedAtWithinSecondsAndAFamiliarOneIsNot) {
  Pass(25, true);
  EXPECT_EQ(Pass(2, false, 1), 1);
  int looks = 0;
  for (int round = 0; round < 100; ++round) looks += Pass(1, true) + Pass(2, false, 1);
  EXPECT_LE(looks, 21);
  Pass(2, true);
  EXPECT_EQ(Pass(2, false, 2), 1);
}

TEST_F(Pulses, AWaitIsLookedAtAsItPassesTheThreshold) {
  Locks(100, {}, kDaemonThreshold - 7 * kSecond);
  vigil_.OnLook(look, kMillisecond);
  EXPECT_NEAR(static_cast<double>(vigil_.next_look() - look.time_ns) / kSecond, 7, 0.1);
}

TEST(Spells, ALoopOfSleepsIsAskedAboutOnceAndEvenEndlessDoubtsHaveLittleOfTheTime) {
  for (const bool moves : {false, true}) {
    JobBuilder job;
    job.Runs(100);
    Spells spells(kDaemonThreshold);
    Doubt doubt{.tid = 100};
    for (int second = 0; second < 3600; ++second) {
      job.look.time_ns += kSecond;
      doubt.switches += 2;
      if (second % 40 == 0) doubt.in_place_since = job.look.time_ns;
      if (moves && second % 40 == 0) ++doubt.place;
      spells.Update(job.look, {doubt});
    }
    EXPECT_GT(spells.total(job.look.time_ns), 0);
    EXPECT_LE(spells.total(job.look.time_ns), (moves ? 36 : 2) * kSecond);
  }
}

TEST(Hangs, OneThatChangesIsStillOneAndASecondBehindTheSameLauncherIsAnother) {
  const Entry launcher{.pid = 100, .tid = 100};
  const Finding stall{.culprits = {{.pid = 200, .tid = 200}}, .waiters = {launcher}};
  const Finding abandoned{
      .kind = FindingKind::kAbandoned, .culprits = {{.pid = 200, .gone = true}}, .waiters = {launcher}};
  const Finding other{.culprits = {{.pid = 300, .tid = 300}}, .waiters = {launcher}};
  Hangs hangs;
  hangs.Update({}, {stall}, false);
  hangs.standing().front().saved = true;
  EXPECT_TRUE(hangs.Update({}, {}, false).empty());
  hangs.Update({}, {abandoned}, false);
  hangs.Update({}, {other, abandoned}, false);
  ASSERT_EQ(hangs.standing().size(), 2);
  EXPECT_EQ(hangs.standing().front().finding.kind, FindingKind::kAbandoned);
  EXPECT_TRUE(hangs.standing().front().saved);
  EXPECT_FALSE(hangs.standing().back().saved);
  hangs.Update({}, {}, false);
  EXPECT_EQ(hangs.Update({}, {}, false).size(), 2);
}

TEST(Labels, ComeFromTheCgroup) {
  const auto of = [](const char* table) {
    JobLabels labels;
    AddCgroupLabels(table, labels);
    return labels.slurm_job + "|" + labels.pod;
  };
  EXPECT_EQ(of("0::/system.slice/slurmstepd.scope/job_77/step_0/user/task_0\n"), "77|");
  EXPECT_EQ(of("5:cpuset:/slurm/uid_1000/job_8/step_batch\n0::/\n"), "8|");
  EXPECT_EQ(of("0::/kubepods.slice/kubepods-burstable-pod0a1b2c3d_1111_2222_3333_444455556666.slice/cri-1.scope"),
            "|0a1b2c3d-1111-2222-3333-444455556666");
  EXPECT_EQ(of("0::/user.slice/job_5\nnonsense"), "|");
}

TEST(Subset, KeepsNothingOfAnotherUsersProcessThatHoldsALock) {
  JobBuilder job;
  job.Locks(200, {}).what = "secret";
  job.Runs(200).name = "secret";
  job.look.gaps.push_back({"code", "secret", 200});
  job.look.ranks.push_back({.job = "secret", .pid = 200});
  job.look.groups.push_back({.job = "secret"});
  job.Locks(100, {ByThread(200), {Party::Kind::kOutside, 7, 0, "pid 7 (secret)"}});
  const Snapshot own = Subset(Snapshot{.threshold_ns = kThreshold, .looks = {job.look, job.look}}, {100});
  const std::string text = SerializeSnapshot(own);
  EXPECT_EQ(text.find("secret"), std::string::npos);
  EXPECT_EQ(JobBuilder::Verdict(Analyze(ParseSnapshot(text).value(), kThreshold)), "stall 100");
}

}  // namespace
}  // namespace torchbpf
