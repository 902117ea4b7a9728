// The tables of kinds, and snapshots from releases that had fewer facts or know more names.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <csignal>

#include "absl/strings/str_replace.h"
#include "job_builder.h"
#include "rules/advice_text.h"
#include "snapshot/snapshot_file.h"
#include "snapshot/upgrade.h"

namespace torchbpf {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

template <typename Enum>
void ExpectDistinctNames() {
  for (const auto& row : TableOf(Enum{})) EXPECT_TRUE(OpenEnum<Enum>::FromName(row.name) == row.value) << row.name;
}

Inspection Upgraded(const Inspection& inspection) {
  Snapshot snapshot{.inspections = {inspection}};
  Upgrade(snapshot);
  return snapshot.inspections[0];
}

TEST(Kinds, EachHasANameOfItsOwn) {
  ExpectDistinctNames<WaitKind>();
  ExpectDistinctNames<CollectiveKind>();
  ExpectDistinctNames<GoneReason>();
  ExpectDistinctNames<ProcessRole>();
  ExpectDistinctNames<GapCode>();
}

TEST(Kinds, ThoseOfANewerReleaseAreKept) {
  JobBuilder job;
  job.Locks(100, {ByGone(101)}).kind = WaitKind::kMutex;
  job.inspection.processes[0].role_kind = ProcessRole::kDataLoaderWorker;
  job.inspection.groups = {{.members = {{.pending = {{CollectiveKind::kGather, 1}}}}}};
  job.inspection.gaps = {{GapCode::kUnknownLibc, "something"}};
  const std::string newer = absl::StrReplaceAll(
      SerializeSnapshot({.threshold_ns = kThreshold, .inspections = {job.inspection, job.inspection}}),
      {{"mutex", "new_wait"},
       {R"("exited")", R"("new_end")"},
       {"dataloader_worker", "new_role"},
       {"gather", "new_call"},
       {"unknown_libc", "new_gap"}});
  const Snapshot snapshot = ParseSnapshot(newer).value();
  EXPECT_EQ(SerializeSnapshot(snapshot), newer);
  const Report report = Analyze(snapshot, kThreshold);
  EXPECT_EQ(JobBuilder::Verdict(report), "abandoned 101 <- 100");
  EXPECT_STREQ(report.findings.at(0).waiters.at(0).wait_kind.name(), "new_wait");
  EXPECT_TRUE(report.gaps.at(0).could_hide_finding);
}

TEST(Kinds, AdviceGoesByTheFactAndNotByTheWords) {
  JobBuilder job;
  Party& gone = job.Locks(100, {GoneParty(100, 101, {GoneReason::kLeftByFork})}).parties[0];
  gone.note = "is no more";
  EXPECT_THAT(Worded(Analyze(job.inspection, job.inspection, kThreshold).findings.at(0).advice),
              ElementsAre(HasSubstr("'spawn'")));
  gone = {.kind = Party::Kind::kGone, .note = "was the forkserver", .ending = {GoneReason::kExited}};
  EXPECT_THAT(Worded(Analyze(job.inspection, job.inspection, kThreshold).findings.at(0).advice),
              ElementsAre(HasSubstr("never come")));
}

TEST(Upgrading, ReadsEveryWayOfBeingGone) {
  const std::vector<std::pair<std::string, Ending>> notes = {
      {"has exited", {GoneReason::kExited}},
      {"exited with status 3", {GoneReason::kExitedWithStatus, 3}},
      {"was killed by SIGKILL", {GoneReason::kKilled, SIGKILL}},
      {"was killed by signal 40", {GoneReason::kKilled, 40}},
      {"was left behind by a fork", {GoneReason::kLeftByFork}},
      {"has probably died", {GoneReason::kProbablyDied}},
      {"is not running", {GoneReason::kNotRunning}}};
  for (const auto& [note, ending] : notes) {
    Inspection inspection{.resources = {{.parties = {{.kind = Party::Kind::kGone, .note = note}}}},
                          .ranks = {{.state = Rank::State::kGone, .note = note}}};
    inspection = Upgraded(inspection);
    EXPECT_TRUE(inspection.resources[0].parties[0].ending == ending) << note;
    EXPECT_TRUE(inspection.ranks[0].ending == ending) << note;
    EXPECT_EQ(DescribeEnding(ending), note);
  }
}

TEST(Upgrading, FillsInOnlyWhatIsMissing) {
  Inspection inspection{
      .processes = {{.role = "DataLoader worker 2"}, {.role = "something else"}},
      .threads = {{.name = "Thread-1 (work)", .library_thread = true}, {.name = "my thread"}},
      .ranks = {{.state = Rank::State::kGone, .note = "has exited", .ending = {GoneReason::kNotRunning}}},
      .groups = {{.backend = "gloo"}, {.backend = "nccl"}}};
  inspection = Upgraded(inspection);
  EXPECT_TRUE(inspection.processes[0].role_kind == ProcessRole::kDataLoaderWorker);
  EXPECT_TRUE(inspection.processes[1].role_kind.empty());
  EXPECT_EQ(inspection.threads[0].short_name, "Thread-1");
  EXPECT_EQ(inspection.threads[1].short_name, "");
  EXPECT_TRUE(inspection.threads[0].whole_stack && !inspection.threads[1].whole_stack);
  EXPECT_TRUE(inspection.ranks[0].ending.reason == GoneReason::kNotRunning);
  EXPECT_TRUE(inspection.groups[0].meshed && !inspection.groups[1].meshed);
}

TEST(Upgrading, ReadsTheNamesOfStores) {
  const StoreId file(StoreKind::kFile, "/tmp/a store:1");
  for (const StoreId& id :
       {StoreId::Tcp("fe80::1", 29500), StoreId::Loopback(29500, "net:[1]").UnderLauncher(7), file,
        file.UnderLauncher(7), StoreId(StoreKind::kCommunicator, "ab"), StoreId().UnderLauncher(7)}) {
    const StoreId parsed = ParseStoreName(id.name());
    EXPECT_TRUE(parsed == id && parsed.kind() == id.kind() && parsed.port() == id.port() && parsed.MayBe(id) &&
                parsed.SameOnEveryHost() == id.SameOnEveryHost())
        << id.name();
  }
  for (const char* name : {"", "etcd:x", "tcp:", "tcp:7", "tcp:a:99999", "loopback:1", "file:x under pid 07"}) {
    EXPECT_EQ(ParseStoreName(name).name(), name);
    EXPECT_FALSE(ParseStoreName(name).port()) << name;
  }
}

}  // namespace
}  // namespace torchbpf
