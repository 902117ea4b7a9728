#include "capture/wait_tracker.h"

#include <gtest/gtest.h>

namespace torchbpf {
namespace {

// Two threads that may wait for a lock which a third, running, holds. Inspections are a second apart.
class Tracker : public testing::Test {
 protected:
  Tracker() {
    for (int i = 0; i < std::ssize(threads_); ++i) {
      threads_.at(i).process = &process_;
      threads_.at(i).facts.tid = i + 1;
      threads_.at(i).facts.state = i < 2 ? ThreadState::kSleeping : ThreadState::kRunning;
      threads_.at(i).facts.asleep_ns = i < 2 ? kSecond / 10 : 0;
    }
  }

  static SeenWait Lock(std::optional<uint64_t> until_changed = std::nullopt) {
    return {.resource = {.key = "lock", .parties = {{Party::Kind::kThread, 0, 3, ""}}},
            .until_changed = until_changed,
            .handover_token = 0};
  }

  Inspection Next(const std::optional<SeenWait>& first, const std::optional<SeenWait>& second = std::nullopt) {
    Inspection inspection{.time_ns = now_ += kSecond};
    tracker_.Track({{threads_.data(), first}, {&threads_[1], second}, {&threads_[2]}}, inspection);
    return inspection;
  }

  static Nanos WholeSeconds(const Inspection& inspection) { return inspection.threads[0].wait->age_ns / kSecond; }

  ProcessView process_;
  std::array<ThreadView, 3> threads_;
  WaitTracker tracker_;
  Nanos now_ = 0;
};

TEST_F(Tracker, AWaitEndsWhenItsThreadRuns) {
  Next(Lock());
  threads_[0].ran = false;
  EXPECT_EQ(WholeSeconds(Next(Lock())), 1);
  threads_[0].ran = true;
  EXPECT_EQ(WholeSeconds(Next(Lock())), 0);
}

TEST_F(Tracker, AWriterMovesForAsLongAsItsPipeIsDrained) {
  threads_[0].ran = false;
  const auto quiet_at = [&](uint64_t drained) {
    threads_[0].facts.asleep_ns += kSecond;
    return Next(SeenWait{.resource = {.key = "pipe"}, .handover_token = drained, .flows = true}).threads[0].quiet_ns;
  };
  quiet_at(0);
  EXPECT_GT(quiet_at(0), 2 * kSecond);
  EXPECT_EQ(quiet_at(16), 0);
  EXPECT_EQ(quiet_at(16), kSecond);
}

TEST_F(Tracker, ALauncherIsQuietOnlySinceItsEndedChildLastMoved) {
  threads_[0].facts.pid = threads_[2].facts.parent_pid = 1;
  threads_[2].facts.pid = 3;
  threads_[0].facts.asleep_ns = now_ = 60 * kSecond;
  threads_[0].ran = false;
  const SeenWait join{.resource = {.key = "child", .kind = WaitKind::kChild}};
  EXPECT_EQ(Next(join).threads[0].quiet_ns, 60 * kSecond);
  Inspection alone{.time_ns = now_ += kSecond};
  tracker_.Track({{threads_.data(), join}}, alone);
  EXPECT_EQ(alone.threads[0].quiet_ns, kSecond);
}

TEST_F(Tracker, SoIsOneThatSleepsInALoopIfTheChildWasSeenToMove) {
  threads_[0].facts.pid = threads_[2].facts.parent_pid = 1;
  threads_[2].facts.pid = 3;
  threads_[0].facts.asleep_ns = now_ = 60 * kSecond;
  threads_[0].ran = false;
  threads_[2].ran = true;
  const SeenWait sleep{.resource = {.key = "sleep", .kind = WaitKind::kSleep}, .timed = true};
  const auto quiet_after_a_child = [&](int inspections) {
    for (int i = 0; i < inspections; ++i) {
      ++threads_[2].place;
      Inspection both{.time_ns = now_ += kSecond};
      tracker_.Track({{threads_.data(), sleep}, {&threads_[2]}}, both);
    }
    Inspection alone{.time_ns = now_ += kSecond};
    tracker_.Track({{threads_.data(), sleep}}, alone);
    return alone.threads[0].quiet_ns;
  };
  EXPECT_GT(quiet_after_a_child(1), 60 * kSecond);
  EXPECT_EQ(quiet_after_a_child(2), kSecond);
}

TEST_F(Tracker, GettingAPolledLockFileIsProgress) {
  const auto quiet_at = [&](uint64_t polling_since) {
    const SeenWait poll{.resource = {.key = "file", .kind = WaitKind::kLockFile},
                        .timed = true,
                        .until_changed = polling_since,
                        .moves = true,
                        .ages_only_when_traced = true};
    return Next(poll).threads[0].quiet_ns;
  };
  quiet_at(1);
  EXPECT_GT(quiet_at(1), kSecond);
  EXPECT_LT(quiet_at(2), kSecond);
}

TEST_F(Tracker, AWaitThatRetriesLastsUntilItIsSatisfiedOrMoves) {
  Next(Lock(7));
  EXPECT_EQ(WholeSeconds(Next(Lock(7))), 1);
  EXPECT_EQ(WholeSeconds(Next(Lock(8))), 0);
  threads_[0].place = 1;
  EXPECT_EQ(WholeSeconds(Next(Lock(8))), 0);
}

TEST_F(Tracker, OnlyAWaitSeenTwiceIsCarriedOverAMomentAwake) {
  threads_[0].facts.state = ThreadState::kRunning;
  Next(Lock(7));
  EXPECT_FALSE(Next(std::nullopt).threads[0].wait);
  Next(Lock(7));
  Next(Lock(7));
  EXPECT_EQ(WholeSeconds(Next(std::nullopt)), 2);
  Next(std::nullopt);
  EXPECT_FALSE(Next(std::nullopt).threads[0].wait);
}

TEST_F(Tracker, AWaitThatRetriesIsCarriedOverAWaitForTheGil) {
  threads_[0].facts.asleep_ns = 10 * kMillisecond;
  Next(Lock(7));
  Next(Lock(7));
  Next(SeenWait{.resource = {.key = "gil", .kind = WaitKind::kGil}});
  EXPECT_EQ(WholeSeconds(Next(Lock(7))), 3);
}

TEST_F(Tracker, ALockThatServesAnotherWaiterIsYoungAgain) {
  threads_[0].ran = threads_[1].ran = false;
  Next(Lock(), Lock());
  EXPECT_EQ(Next(Lock(), Lock()).resources[0].unchanged_ns, kSecond);
  const Inspection inspection = Next(Lock());
  EXPECT_EQ(WholeSeconds(inspection), 2);
  EXPECT_EQ(inspection.resources[0].unchanged_ns, 0);
}

TEST_F(Tracker, AHolderThatHasSleptDatesTheLockAtTheFirstInspection) {
  threads_[2].facts.asleep_ns = 90 * kSecond;
  EXPECT_EQ(Next(Lock()).resources[0].unchanged_ns, 90 * kSecond);
}

}  // namespace
}  // namespace torchbpf
