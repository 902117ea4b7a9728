// What the daemon saves of hangs and deaths, and who may read it.
#include "daemon/recorder.h"

#include <gmock/gmock.h>

#include <csignal>
#include <filesystem>

#include "daemon/answers.h"
#include "daemon/own_folder.h"
#include "daemon/standstills.h"
#include "job_builder.h"
#include "report/text.h"
#include "runtimes/cpython/crash.h"
#include "snapshot/snapshot_file.h"

namespace torchbpf {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr int kStatus1 = 1 << 8;

// A job whose first process is 100. The others are its children, and 200 and 300 are its ranks.
class Recording : public testing::Test {
 protected:
  ~Recording() override { std::filesystem::remove_all(folder_); }

  static std::string NewFolder() {
    std::string name = testing::TempDir() + "incidents-XXXXXX";
    return mkdtemp(name.data());
  }

  static void Healthy(JobBuilder& job) {
    for (const int pid : {100, 200, 300, 400}) job.Runs(pid).quiet_ns = 0;
  }
  static void Stalled(JobBuilder& job) {
    Healthy(job);
    job.Locks(200, {ByThread(300)});
  }

  // Two inspections, a second apart.
  void Sees(const std::function<void(JobBuilder&)>& script) {
    for (int i = 0; i < 2; ++i) {
      JobBuilder job;
      job.inspection.time_ns = now_ += kSecond;
      script(job);
      for (Process& process : job.inspection.processes) {
        process.parent_pid = process.pid == 100 ? 1 : 100;
        process.owner = process.pid == 400 ? 0 : 1000;
        if (process.pid == 200 || process.pid == 300) {
          job.inspection.ranks.push_back({.rank = process.pid / 100 - 2, .pid = process.pid});
        }
      }
      if (history_.inspections.size() == 4) history_.inspections.erase(history_.inspections.begin());
      history_.inspections.push_back(job.inspection);
      jobs_.Update(job.inspection);
      const Report report = history_.inspections.size() < 2 ? Report() : Analyze(history_, kThreshold);
      const HangChanges changes = tracker_.Update(job.inspection, report.findings, {});
      recorder_.OnInspection(history_, tracker_.current(), changes, StillJobs(job.inspection, report, jobs_), waiting_);
    }
  }

  void Exits(uint32_t pid, int status, uint16_t ended_by = 0, bool out_of_memory = false) {
    now_ += kMillisecond;
    recorder_.OnExit(history_,
                     {.pid = pid,
                      .parent_pid = 100,
                      .exit_code = status,
                      .out_of_memory = static_cast<uint16_t>(out_of_memory),
                      .ended_by = ended_by,
                      .time_ns = static_cast<uint64_t>(now_)},
                     now_ / kMillisecond, [](const Exit& /*exit*/) { return ""; });
  }
  void Ends() {
    Sees([](JobBuilder& /*job*/) {});
  }

  std::vector<std::string> Kinds() const {
    std::vector<std::string> kinds;
    for (const IncidentName& name : store_.List()) kinds.push_back(name.kind);
    return kinds;
  }
  Report Latest() const { return Analyze(store_.Read(store_.List().back()).value(), kThreshold); }

  std::string folder_ = NewFolder();
  OwnFolder own_ = OwnFolder::Open(folder_, 1 << 20).value();
  IncidentStore store_{own_};
  Jobs jobs_;
  std::vector<FindingKind> hooks_;
  Recorder recorder_{
      &store_,
      jobs_,
      {[](absl::string_view /*line*/) {}, [this](const Snapshot& /*incident*/, FindingKind kind,
                                                 const std::string& /*path*/) { hooks_.push_back(kind); }}};
  FindingTracker tracker_;
  std::vector<int> waiting_;
  Snapshot history_{.threshold_ns = kThreshold};
  Nanos now_ = 1000 * kSecond;
};

TEST_F(Recording, TheShareThatWasSavedAfterAHangAlsoTellsOfTheDeath) {
  Sees(Stalled);
  recorder_.SaveShare(history_, 100);
  for (const uint32_t pid : {200, 300, 400, 100}) Exits(pid, SIGTERM);
  Ends();
  ASSERT_EQ(store_.List().size(), 2);
  for (const IncidentName& name : store_.List()) EXPECT_EQ(store_.Read(name).value().exits.size(), 4) << name.kind;
}

TEST_F(Recording, ADeathJoinsTheShareOfRanksThatWereStillWaitingForOtherHosts) {
  waiting_ = {200};
  Sees(Healthy);
  recorder_.SaveShare(history_, 200);
  Sees(Healthy);
  for (const uint32_t pid : {200, 300, 400, 100}) Exits(pid, SIGTERM);
  Ends();
  ASSERT_THAT(Kinds(), ElementsAre("standstill"));
  EXPECT_EQ(Latest().exits.size(), 4);
}

TEST_F(Recording, ADeathAfterTheRanksHaveMovedOnDoesNotJoinTheirShare) {
  Sees(Healthy);
  recorder_.SaveShare(history_, 200);
  Sees(Healthy);
  for (const uint32_t pid : {200, 300, 400, 100}) Exits(pid, SIGTERM);
  Ends();
  EXPECT_THAT(Kinds(), ElementsAre("standstill", "died"));
}

TEST_F(Recording, OneBugInManyWorkersIsOneIncidentAndOneCall) {
  for (const int workers : {5, 30}) {
    Sees([workers](JobBuilder& job) {
      job.Runs(100);
      for (int pid = 200; pid < 200 + 100 * workers; pid += 100) job.Locks(pid, {ByThread(pid)});
    });
  }
  EXPECT_THAT(Kinds(), ElementsAre("deadlock"));
  EXPECT_THAT(hooks_, ElementsAre(FindingKind::kDeadlock));
  EXPECT_EQ(Latest().findings.size(), 30);
}

TEST_F(Recording, AStallThatTurnsOutToBeADeadlockReplacesItsIncident) {
  Sees(Stalled);
  Sees([](JobBuilder& job) {
    Stalled(job);
    job.Locks(300, {ByThread(200)});
  });
  EXPECT_THAT(Kinds(), ElementsAre("deadlock"));
  EXPECT_THAT(hooks_, ElementsAre(FindingKind::kStall, FindingKind::kDeadlock));
  EXPECT_EQ(store_.saved(), 1);
}

TEST_F(Recording, AHangAfterOneHasClearedGetsItsOwn) {
  for (const auto script : {Stalled, Healthy, Stalled}) Sees(script);
  EXPECT_THAT(Kinds(), ElementsAre("stall", "stall"));
}

TEST_F(Recording, TheFirstDeathMayBeAWorkersThatNoInspectionHasSeen) {
  Sees(Healthy);
  Exits(999, SIGKILL, ENDED_BY_JOB, /*out_of_memory=*/true);
  Exits(300, kStatus1);
  Sees([](JobBuilder& job) {
    for (const int pid : {100, 200, 400}) job.Runs(pid).quiet_ns = 0;
  });
  for (const int pid : {200, 400}) Exits(pid, SIGTERM);
  Exits(100, kStatus1);
  Ends();
  ASSERT_THAT(Kinds(), ElementsAre("died"));
  EXPECT_EQ(Latest().process_count, 4);
  const std::string text = RenderText(Latest(), {});
  EXPECT_THAT(text, HasSubstr("DIED  pid 999 died first: it was killed by SIGKILL, out of memory"));
  EXPECT_THAT(text, HasSubstr("+0.001s  rank 1 exited with status 1"));
  EXPECT_THAT(hooks_, IsEmpty());
}

TEST_F(Recording, AJobThatDiesHungKeepsTheHangAndNotWhatFollowedFromTheDeath) {
  Sees(Stalled);
  Exits(300, SIGKILL);
  Sees([](JobBuilder& job) {
    job.Runs(100);
    job.Locks(200, {ByGone(300)});
  });
  for (const int pid : {400, 200, 100}) Exits(pid, kStatus1);
  Ends();
  ASSERT_THAT(Kinds(), ElementsAre("stall"));
  EXPECT_EQ(JobBuilder::Verdict(Latest()), "stall 300 <- 200");
  EXPECT_THAT(RenderText(Latest(), {}), HasSubstr("DIED HUNG  rank 1 died first"));
}

TEST_F(Recording, ADeathIsNotBlamedOnAStallInTheBackground) {
  Sees([](JobBuilder& job) {
    Healthy(job);
    job.Runs(200).moved = true;
    job.Locks(201, {ByThread(400)});
  });
  for (const int pid : {200, 300, 400, 100}) Exits(pid, SIGABRT);
  Ends();
  ASSERT_THAT(Kinds(), ElementsAre("stall", "died"));
  EXPECT_THAT(RenderText(Latest(), {}), testing::AllOf(HasSubstr("DIED  rank 0 died first"), HasSubstr("STALL")));
}

// The waiter goes on in both, but only in the first has the culprit not moved.
TEST_F(Recording, ADeathJoinsAHangThatWasGivenUpAndNotOneThatWasResolved) {
  for (const Nanos culprit_quiet : {kLong, Nanos{0}}) {
    Sees(Stalled);
    for (int i = 0; i < 10; ++i) {
      Sees([&](JobBuilder& job) {
        Healthy(job);
        job.Runs(300).quiet_ns = culprit_quiet;
      });
    }
    for (const int pid : {200, 300, 400, 100}) Exits(pid, kStatus1);
    Ends();
    EXPECT_EQ(store_.List().back().kind, culprit_quiet > 0 ? "stall" : "died");
    EXPECT_EQ(Latest().exits.size(), 4);
    now_ += 10 * kLong;
    Ends();
  }
}

TEST_F(Recording, WhatCannotBeSavedCanBeReadAndIsSavedLater) {
  std::filesystem::remove_all(folder_);
  std::filesystem::create_symlink("/proc/none", folder_);
  Sees(Healthy);
  for (const int pid : {200, 300, 400, 100}) Exits(pid, SIGSEGV);
  Ends();
  EXPECT_EQ(Latest().exits.size(), 4);
  EXPECT_EQ(store_.saved(), 0);
  std::filesystem::remove(folder_);
  recorder_.SaveKept();
  EXPECT_EQ(ListIncidents(folder_).value().size(), 1);
}

TEST_F(Recording, AJobThatEndsWellLeavesNothingWhateverItDidToItsChildren) {
  Sees(Healthy);
  for (const int pid : {400, 200}) Exits(pid, SIGKILL, ENDED_BY_JOB);
  Exits(100, 0);
  Exits(300, SIGKILL, ENDED_BY_JOB);
  Ends();
  recorder_.Finish();
  EXPECT_THAT(Kinds(), IsEmpty());
}

TEST_F(Recording, AWorkersDeathThatEndsItsJobWithStatus0IsSaved) {
  for (const auto& [pid, status] : {std::pair(400, SIGKILL), {400, SIGSEGV}, {200, kStatus1}}) {
    Sees(Healthy);
    Exits(pid, status, status == SIGKILL ? ENDED_BY_OTHER : 0);
    for (const int other : {600 - pid, 300, 100}) Exits(other, 0);
    Ends();
    EXPECT_EQ(Latest().exits.at(0).pid, pid);
  }
  EXPECT_THAT(Kinds(), ElementsAre("died", "died", "died"));
}

TEST_F(Recording, AServerThatIsToldToStopLeavesNothingHoweverItsWorkersEnd) {
  Sees(Healthy);
  for (const int pid : {200, 300, 400}) Exits(pid, SIGTERM, ENDED_BY_OTHER);
  Exits(100, 0, ENDED_BY_OTHER);
  Ends();
  EXPECT_THAT(Kinds(), IsEmpty());
}

TEST_F(Recording, APassingCommandThatCrashesDoesNotEndItsJob) {
  Sees(Healthy);
  Exits(999, SIGILL);
  for (const int pid : {200, 300, 400, 100}) Exits(pid, 0);
  Ends();
  EXPECT_THAT(Kinds(), IsEmpty());
}

TEST(LastErrorInLog, IsTheRanksOwnTracebackOrWhatMadeItAbort) {
  const std::string log =
      "terminate called after throwing an instance of 'gloo::EnforceNotMet'\n  what():  8 vs 4\nframe #0\n"
      "[rank1]: Traceback (most recent call last):\n[rank1]:   File \"a.py\"\n[rank1]: KeyError: 'label'\n"
      "Traceback (most recent call last):\n  File \"run.py\"\nChildFailedError\n";
  const Ending raised{GoneReason::kExitedWithStatus, 1};
  const Ending aborted{GoneReason::kKilled, SIGABRT};
  EXPECT_EQ(python::LastErrorInLog(log, {.ending = aborted}), "gloo::EnforceNotMet: 8 vs 4");
  EXPECT_EQ(python::LastErrorInLog(log, {.rank = 1, .ending = raised}), "KeyError: 'label'");
  EXPECT_EQ(python::LastErrorInLog(log, {.ending = raised}), "ChildFailedError");
  for (const Ending& ending : {raised, aborted}) EXPECT_EQ(python::LastErrorInLog("step 1\n", {.ending = ending}), "");
}

TEST_F(Recording, ARankThatIsStartedAgainStillLeavesItsDeath) {
  Sees(Healthy);
  Exits(200, SIGABRT);
  for (int i = 0; i < 25; ++i) Sees(Healthy);
  EXPECT_THAT(Kinds(), ElementsAre("died"));
}

TEST_F(Recording, AStillJobGetsOneIncidentUnlessItIsStopped) {
  for (const ThreadState state : {ThreadState::kStopped, ThreadState::kRunning, ThreadState::kRunning}) {
    Sees([state](JobBuilder& job) {
      job.Runs(100).quiet_ns = kLong;
      job.Runs(100).state = state;
    });
    EXPECT_EQ(Kinds().size(), state == ThreadState::kStopped ? 0 : 1);
  }
  EXPECT_THAT(hooks_, IsEmpty());
}

TEST_F(Recording, AnOwnerReadsOnlyTheirOwnIncidentsAndProcesses) {
  Sees(Stalled);
  IncidentName name = store_.List().at(0);
  const std::string bytes = SerializeSnapshot(store_.Read(name).value());
  name.uid = 1000;
  ASSERT_TRUE(store_.Save(name, bytes).ok());
  EXPECT_EQ(AnswerAboutIncidents(store_, 1000, ""), "\n" + name.File() + "\n");
  EXPECT_EQ(ParseSnapshot(AnswerAboutIncidents(store_, 1000, name.File())).value().inspections.back().processes.size(),
            3);
  for (const std::string& request : {std::string(), name.File(), "../" + name.File()}) {
    EXPECT_EQ(AnswerAboutIncidents(store_, 1001, request), "\n");
  }
}

TEST_F(Recording, ManyDeathsDoNotPushOutAHang) {
  const std::string bytes(100'000, 'x');
  for (int i = 10; i < 40; ++i) {
    ASSERT_TRUE(store_.Save({absl::StrCat(i), 0, "", "1", i == 10 ? "stall" : kDied}, bytes).ok());
  }
  EXPECT_THAT(Kinds(), ElementsAre("stall", "died", "died", "died", "died", "died"));
}

TEST(IncidentName, ThoseOfTheFirstReleaseAreRoots) {
  const IncidentName old =
      IncidentName::Parse("incident-20261225T090301.841534Z-job4120-deadlock.json").value_or(IncidentName{.uid = 1});
  EXPECT_EQ(std::tie(old.uid, old.job, old.kind), std::tuple(0U, "4120", "deadlock"));
  EXPECT_FALSE(IncidentName::Parse("incident-notes.json"));
}

}  // namespace
}  // namespace torchbpf
