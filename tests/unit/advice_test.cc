// That advice claims only what was read.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "job_builder.h"

namespace torchbpf {
namespace {

using testing::ElementsAre;

class Advising : public testing::Test, public JobBuilder {
 protected:
  Finding Found() const { return Analyze(inspection, inspection, kThreshold).findings.at(0); }

  std::vector<std::string> Codes() const {
    std::vector<std::string> codes;
    for (const AdviceLine& line : Found().advice) {
      for (const Advice& part : line) codes.push_back(part.code);
    }
    return codes;
  }
};

TEST_F(Advising, OneSleepIsNoLoop) {
  Locks(100, {ByThread(101)});
  Thread& holder = Sleeps(101);
  holder.asleep_ns = kShort;
  EXPECT_THAT(Codes(), ElementsAre("culprit_polls"));
  holder.quiet_ns = kShort;
  EXPECT_THAT(Codes(), ElementsAre("culprit_sleeps_briefly"));
  holder.quiet_ns = holder.asleep_ns = kLong;
  EXPECT_THAT(Codes(), ElementsAre("culprit_sleeps"));
}

TEST_F(Advising, AWaitWhosePartiesAreNamedIsNotCalledUnknown) {
  Locks(100, {ByThread(101)});
  Resource& awaited = Waits(101, {}, kLong, Evidence::kWeak);
  EXPECT_THAT(Codes(), ElementsAre("culprit_wait_unknown"));
  Runs(200);
  Runs(300);
  awaited.parties = {ByThread(200), ByThread(300)};
  EXPECT_THAT(Codes(), ElementsAre("culprit_wait_not_followed"));
}

TEST_F(Advising, AConsumerThatWaitsInTheMiddleOfItsItemHasSkippedNothing) {
  Waits(100, {ByThread(101)}).kind = WaitKind::kQueueJoin;
  Resource& awaited = Waits(101, {ByThread(100)});
  awaited.kind = WaitKind::kEvent;
  EXPECT_THAT(Codes(), ElementsAre("signals_awaited_in_cycle"));
  awaited.kind = WaitKind::kQueueGet;
  Runs(101).wait->idle = true;
  EXPECT_THAT(Codes(), ElementsAre("task_done_skipped"));
}

TEST_F(Advising, WhyHasTheExceptionOfAProvider) {
  Party writer = GoneParty(100, 101, {GoneReason::kRaised});
  writer.name = "writer";
  writer.note += " OSError: no room";
  Locks(100, {writer});
  EXPECT_THAT(TextsOf(Found().why), ElementsAre("Thread 101 \"writer\" died of OSError: no room"));
}

TEST_F(Advising, WhyHasTheForkThatLostAThread) {
  Runs(100);
  Locks(200, {GoneParty(100, 101, {GoneReason::kLeftByFork})});
  EXPECT_THAT(TextsOf(Found().why),
              ElementsAre("Pid 200 was made by a fork, which did not copy thread 101 of pid 100"));
}

}  // namespace
}  // namespace torchbpf
