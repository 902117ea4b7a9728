// When a job may be ended, and how its hosts agree on that.
#include <gmock/gmock.h>

#include <filesystem>

#include "daemon/job_stop.h"
#include "job_builder.h"
#include "monitor/countdown.h"
#include "monitor/own_processes.h"
#include "snapshot/snapshot_file.h"
#include "torchbpf/engine.h"

namespace torchbpf {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

// The main thread of process 200 waits for a lock that process 300 has. Both are children of process 100.
class Rulings : public testing::Test, public JobBuilder {
 protected:
  Rulings() {
    Waits(100, {ByProcess(200)}).kind = WaitKind::kChild;
    Locks(200, {ByThread(300)});
    Runs(300);
    inspection.processes[1].parent_pid = inspection.processes[2].parent_pid = 100;
  }

  Ruling Rule() const { return RuleOn(Analyze(inspection, inspection, kThreshold), inspection); }
};

TEST_F(Rulings, AStillJobWhoseMainThreadIsHeldUpMayBeEnded) { EXPECT_TRUE(Rule().may_end); }

TEST_F(Rulings, OneThatMovesIsHungButIsNotEnded) {
  Moves(300);
  EXPECT_NE(Rule().hang, "");
  EXPECT_FALSE(Rule().may_end);
  EXPECT_EQ(Rule().obstacle, "part of it still moves");
}

TEST_F(Rulings, ALoopInPythonIsEndedButALongNativeCallMayBeWork) {
  const auto may_end_in = [&](const char* module, bool whole_stack) {
    Runs(300).busy = true;
    Runs(300).whole_stack = whole_stack;
    Runs(300).stack = std::make_shared<std::vector<Frame>>(
        std::vector<Frame>{{.module = "/lib/libc.so.6"}, {.module = module}, {.file = "train.py", .python = true}});
    return Rule().may_end;
  };
  EXPECT_TRUE(may_end_in("/usr/bin/python3.11", true));
  EXPECT_FALSE(may_end_in("/usr/bin/python3.11", false));
  EXPECT_FALSE(may_end_in("/lib/libfaiss.so", true));
  EXPECT_THAT(Rule().obstacle, HasSubstr("could be work"));
}

TEST_F(Rulings, AStoppedCulpritIsAHangButASuspendedJobIsNot) {
  Runs(300).state = ThreadState::kStopped;
  EXPECT_TRUE(Rule().may_end);
  for (const int tid : {100, 200}) {
    Runs(tid).state = ThreadState::kStopped;
    EXPECT_EQ(Rule().hang, "") << tid;
    Runs(tid).state = ThreadState::kSleeping;
  }
  Runs(300).state = ThreadState::kTraced;
  EXPECT_EQ(Rule().hang, "");
}

TEST_F(Rulings, TheHelperOfAnIdleServerIsNotTheJobUnlessItIsARank) {
  Waits(100, {ByOutside()}).kind = WaitKind::kAccept;
  Runs(100).wait->idle = true;
  EXPECT_THAT(Rule().obstacle, HasSubstr("waiting for new work"));
  inspection.processes[1].claim = Claim();
  EXPECT_TRUE(Rule().may_end);
}

TEST_F(Rulings, WhatCannotBeSeenMayBeWorking) {
  inspection.gaps.push_back({GapCode::kProcessUnreadable, "pid 400 is unreadable"});
  EXPECT_THAT(Rule().obstacle, HasSubstr("pid 400"));
  inspection.gaps.clear();
  inspection.ranks = {{.rank = 0, .pid = 200}};
  inspection.groups = {{.ranks = {0, 1}}};
  EXPECT_THAT(Rule().obstacle, HasSubstr("rank 1 cannot be seen"));
}

TEST_F(Rulings, ASiblingsRankIsNotOursButAnOrphanStaysSo) {
  inspection.processes[2].parent_pid = 1;
  inspection.ranks = {{.rank = 0, .pid = 200}, {.rank = 1, .pid = 300}};
  OwnProcesses own({100}, /*adopts=*/false);
  own.Update(inspection);
  inspection.processes[1].parent_pid = 1;
  own.Update(inspection);
  EXPECT_THAT(own.own_ranks(), ElementsAre(200));
  EXPECT_THAT(own.other_ranks(), ElementsAre(300));
}

class Countdowns : public testing::Test {
 protected:
  // Inspections a second apart. Returns how many it took to confirm the end, or 0.
  int Pass(int inspections, const Ruling& ruling = {.may_end = true, .quiet_ns = 3600 * kSecond}) {
    for (int inspection = 1; inspection <= inspections; ++inspection) {
      countdown_.OnInspection(now_ += kSecond, 30 * kSecond);
      if (countdown_.OnRuling(ruling, now_ - kSecond - 1)) return inspection;
    }
    return 0;
  }

  Countdown countdown_;
  Nanos now_ = 0;
};

TEST_F(Countdowns, TwoInspectionsAfterTheTimeConfirmIt) { EXPECT_EQ(Pass(100), 33); }

TEST_F(Countdowns, ItStartsAgainWhenTheHangClearsOrTheJobHasMoved) {
  EXPECT_EQ(Pass(32), 0);
  EXPECT_EQ(Pass(1, {}), 0);
  EXPECT_EQ(Pass(32), 0);
  EXPECT_EQ(Pass(1, {.may_end = true, .quiet_ns = kThreshold}), 0);
  EXPECT_EQ(Pass(100), 32);
}

TEST_F(Countdowns, ASuspensionHardlyCounts) {
  Pass(1);
  now_ += 3600 * kSecond;
  EXPECT_EQ(Pass(100), 27);
}

class SharedFolders : public testing::Test {
 protected:
  ~SharedFolders() override { std::filesystem::remove_all(path_); }

  // Rank 0 waits for rank 1, which does something else. Each is pid 100 on a host whose clock starts at `time`.
  static Snapshot ShareOf(int rank, const std::string& master, Nanos time) {
    const StoreId store = StoreId::Tcp(master, 29500);
    JobBuilder job;
    job.Runs(100);
    job.inspection.processes[0].start_ns = time;
    job.inspection.ranks = {{store, rank, Rank::State::kLive, 100}};
    job.inspection.groups = {{.job = store, .name = "0", .ranks = {0, 1}, .members = {{rank, 4}}}};
    if (rank == 0) {
      const Operation operation{CollectiveKind::kAllReduce, 5};
      job.inspection.groups[0].members = {{.issued = 5, .pending = {operation}}};
      job.Locks(100, {}).in_group = GroupWait{0, 0, operation};
    }
    Snapshot share{
        absl::StrCat(master, rank), 0, kThreshold, {job.inspection, job.inspection}, JobLabels{"100", "ada"}};
    share.inspections[0].time_ns = time;
    share.inspections[1].time_ns = time + kSecond;
    return share;
  }

  // A host that answers each question at once. Returns the judge's notice.
  Notice Answer(Notices& host, const Snapshot& share, Nanos claimed_delay = 0) {
    const IncidentName name{host.member(), 0, "", "100", kStandstill};
    const auto notices = host.Read().value();
    const auto& [judge, notice] = *notices.begin();
    EXPECT_TRUE(folder_.Write(name, SerializeSnapshot(share)).ok());
    const HostAnswer answer{folder_.Whole(name).File(), share.inspections[1].time_ns + claimed_delay, kSecond, 1};
    EXPECT_TRUE(host.Answer(judge, notice.question, answer).ok());
    return notice;
  }

  std::string path_ = testing::TempDir() + absl::StrCat("shared-", getpid());
  SharedFolder folder_{path_, std::nullopt};
  Notices first_{folder_, {}};
  Notices second_{folder_, {}};
  HostJudge judge_{folder_, first_, kThreshold, 0};
};

TEST_F(SharedFolders, TheEndIsOrderedOnlyOnSharesFromAfterTheTimeAndOnlyForTheJobsOwnHosts) {
  Notices stranger(folder_, {});
  const auto round = [&](Nanos now) {
    Answer(first_, ShareOf(0, "a", now));
    Answer(second_, ShareOf(1, "a", 7 * now));
    Answer(stranger, ShareOf(1, "b", now));
    EXPECT_EQ(judge_.OnInspection(now, true).value_or(MergedVerdict()).report.findings.size(), 1);
    return second_.Read().value().begin()->second;
  };
  judge_.OnInspection(kSecond, true);
  EXPECT_FALSE(round(2 * kSecond).end);
  judge_.OnInspection(4 * kSecond, true);
  const Notice order = round(5 * kSecond);
  EXPECT_TRUE(order.end);
  EXPECT_EQ(order.members, (std::set{first_.member(), second_.member()}));
}

TEST_F(SharedFolders, AnOlderFileThanTheAnswerNamesIsNoShare) {
  judge_.OnInspection(kSecond, true);
  Answer(first_, ShareOf(0, "a", kSecond));
  Answer(second_, ShareOf(1, "a", kSecond), /*claimed_delay=*/kSecond);
  EXPECT_FALSE(judge_.OnInspection(kLong, true));
  EXPECT_THAT(second_.Read().value().begin()->second.members, IsEmpty());
}

TEST_F(SharedFolders, EachTrimsOnlyItsOwn) {
  SharedFolder other(path_, std::nullopt);
  ASSERT_TRUE(other.Write({"0", 0, "", "100", "stall"}, "x").ok());
  const std::string large(25 << 20, 'x');
  for (const char* time : {"1", "2", "3"}) ASSERT_TRUE(folder_.Write({time, 0, "", "100", "stall"}, large).ok());
  const auto at = [](const char* time) { return testing::Field(&IncidentName::time, time); };
  EXPECT_THAT(ListIncidents(path_).value(), ElementsAre(at("0"), at("2"), at("3")));
}

TEST_F(SharedFolders, AnEarlierStartOfTheJobIsLeftOutWhateverTheClocksSay) {
  for (const uint32_t restarts : {0, 1}) {
    for (const int rank : {0, 1}) {
      Snapshot share = ShareOf(rank, restarts == 0 ? "a" : "b", kSecond);
      share.unix_time = 1000 - restarts;
      const IncidentName name{"1", 0, "77", "100", "stall", share.host, restarts};
      ASSERT_TRUE(folder_.Put("", name.File(), SerializeSnapshot(share)).ok());
    }
  }
  EXPECT_THAT(engine::Judge(engine::LoadSnapshots({path_}).value()).hosts, ElementsAre("b0", "b1"));
}

}  // namespace
}  // namespace torchbpf
