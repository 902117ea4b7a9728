// When the daemon inspects, and what it takes for one hang.
#include <gtest/gtest.h>
#include <sys/syscall.h>

#include "daemon/jobs.h"
#include "job_builder.h"
#include "monitor/finding_tracker.h"
#include "monitor/inspection_scheduler.h"
#include "snapshot/snapshot_file.h"
#include "snapshot/subset.h"
#include "target/proc_text.h"

namespace torchbpf {
namespace {

constexpr Nanos kDaemonThreshold = 120 * kSecond;

// One thread, on a clock of the test's own. Inspections cost 5 ms.
class Scans : public testing::Test, public JobBuilder {
 protected:
  Scans() { Runs(100); }

  // Returns how many inspections there were.
  int Pass(int seconds, bool busy, uint64_t place = 0) {
    int inspections = 0;
    for (int second = 0; second < seconds; ++second) {
      inspection.time_ns += kSecond;
      record_.flags = busy ? SCAN_WATCHED : SCAN_WATCHED | SCAN_ASLEEP;
      record_.sleeps += busy ? 10 : 0;
      record_.cpu_ns += busy ? kSecond : 0;
      record_.place = place;
      scheduler_.OnScan(inspection.time_ns, {record_});
      if (inspection.time_ns < scheduler_.next_inspection()) continue;
      scheduler_.OnInspection(inspection, 5 * kMillisecond);
      ++inspections;
    }
    return inspections;
  }

  InspectionScheduler scheduler_{kDaemonThreshold, kDaemonThreshold / 2};
  scan_record record_{.pid = 100, .tid = 100, .syscall = SYS_futex};
};

TEST_F(Scans, ASteadyJobAndALongWaitAreBothInspectedRarely) {
  EXPECT_LE(Pass(600, true), 31);
  Locks(100, {}, 2 * kDaemonThreshold);
  EXPECT_LE(Pass(600, false), 31);
}

TEST_F(Scans, ANewKindOfSleepIsInspectedWithinSecondsAndAFamiliarOneIsNot) {
  Pass(25, true);
  EXPECT_EQ(Pass(2, false, 1), 1);
  int inspections = 0;
  for (int round = 0; round < 100; ++round) inspections += Pass(1, true) + Pass(2, false, 1);
  EXPECT_LE(inspections, 21);
  Pass(2, true);
  EXPECT_EQ(Pass(2, false, 2), 1);
}

TEST_F(Scans, AWaitIsInspectedAsItPassesTheThreshold) {
  Locks(100, {}, kDaemonThreshold - 7 * kSecond);
  scheduler_.OnInspection(inspection, kMillisecond);
  EXPECT_NEAR(static_cast<double>(scheduler_.next_inspection() - inspection.time_ns) / kSecond, 7, 0.1);
}

TEST(FindingTracker, OneThatChangesIsStillOneAndASecondBehindTheSameLauncherIsAnother) {
  const Entry launcher{.pid = 100, .tid = 100};
  const Finding stall{.culprits = {{.pid = 200, .tid = 200}}, .waiters = {launcher}};
  const Finding abandoned{
      .kind = FindingKind::kAbandoned, .culprits = {{.pid = 200, .gone = true}}, .waiters = {launcher}};
  const Finding other{.culprits = {{.pid = 300, .tid = 300}}, .waiters = {launcher}};
  const Inspection inspection{
      .threads = {{.pid = 100, .tid = 100}, {.pid = 200, .tid = 200}, {.pid = 300, .tid = 300}}};
  FindingTracker tracker;
  const std::vector<int> first = tracker.Update(inspection, {stall}, {}).appeared;
  ASSERT_EQ(first.size(), 1);
  EXPECT_FALSE(tracker.Update(inspection, {}, {}).any());
  EXPECT_EQ(tracker.Update(inspection, {abandoned}, {}).changed, first);
  EXPECT_EQ(tracker.Update(inspection, {other, abandoned}, {}).appeared.size(), 1);
  ASSERT_EQ(tracker.current().size(), 2);
  EXPECT_EQ(tracker.current().back().finding.kind, FindingKind::kAbandoned);
  EXPECT_EQ(tracker.current().back().id, first[0]);
  EXPECT_FALSE(tracker.Update(inspection, {}, {}).any());
  EXPECT_EQ(tracker.Update(inspection, {}, {}).cleared.size(), 2);
}

TEST(FindingTracker, AnotherSuspectGpuIsAChangeThoughNoThreadIsToBlame) {
  Finding stall{.waiters = {{.pid = 100, .tid = 100}}};
  stall.suspect_gpus = {{.rank = 1}};
  const Inspection inspection{.threads = {{.pid = 100, .tid = 100}}};
  FindingTracker tracker;
  const std::vector<int> first = tracker.Update(inspection, {stall}, {}).appeared;
  EXPECT_FALSE(tracker.Update(inspection, {stall}, {}).any());
  stall.suspect_gpus = {{.rank = 2}};
  EXPECT_EQ(tracker.Update(inspection, {stall}, {}).changed, first);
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
  job.inspection.gaps.push_back({GapCode::kEventsLost, "secret", 200});
  job.inspection.ranks.push_back({.job = {StoreKind::kOther, "secret"}, .pid = 200});
  job.inspection.groups.push_back({.job = {StoreKind::kOther, "secret"}});
  job.Locks(100, {ByThread(200), {Party::Kind::kOutside, 7, 0, "pid 7 (secret)"}});
  const Snapshot own =
      Subset(Snapshot{.threshold_ns = kThreshold, .inspections = {job.inspection, job.inspection}}, {100});
  const std::string text = SerializeSnapshot(own);
  EXPECT_EQ(text.find("secret"), std::string::npos);
  EXPECT_EQ(JobBuilder::Verdict(Analyze(ParseSnapshot(text).value(), kThreshold)), "stall 100");
}

}  // namespace
}  // namespace torchbpf
