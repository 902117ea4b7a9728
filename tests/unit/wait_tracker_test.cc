#include "capture/wait_tracker.h"

#include <gtest/gtest.h>

namespace torchbpf {
namespace {

// Two threads that may wait for a lock which a third, running, holds. Looks are a second apart.
class Tracker : public testing::Test {
 protected:
  Tracker() {
    for (uint32_t i = 0; i < threads_.size(); ++i) {
      threads_.at(i).process = &process_;
      threads_.at(i).record.tid = i + 1;
      threads_.at(i).record.state = i < 2 ? 1 : 0;
      threads_.at(i).record.asleep_ns = i < 2 ? kSecond / 10 : 0;
    }
  }

  static SeenWait Lock(std::optional<uint64_t> until_changed = std::nullopt) {
    return {.resource = {.key = "lock", .parties = {{Party::Kind::kThread, 0, 3, ""}}},
            .until_changed = until_changed,
            .turn = 0};
  }

  Look Next(const std::optional<SeenWait>& first, const std::optional<SeenWait>& second = std::nullopt) {
    Look look{.time_ns = now_ += kSecond};
    tracker_.Track({{threads_.data(), first}, {&threads_[1], second}, {&threads_[2]}}, look);
    return look;
  }

  static Nanos WholeSeconds(const Look& look) { return look.threads[0].wait->age_ns / kSecond; }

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

TEST_F(Tracker, AWaitThatRetriesLastsUntilItIsSatisfiedOrMoves) {
  Next(Lock(7));
  EXPECT_EQ(WholeSeconds(Next(Lock(7))), 1);
  EXPECT_EQ(WholeSeconds(Next(Lock(8))), 0);
  threads_[0].place = 1;
  EXPECT_EQ(WholeSeconds(Next(Lock(8))), 0);
}

TEST_F(Tracker, OnlyAWaitSeenTwiceIsCarriedOverAMomentAwake) {
  threads_[0].record.state = 0;
  Next(Lock(7));
  EXPECT_FALSE(Next(std::nullopt).threads[0].wait);
  Next(Lock(7));
  Next(Lock(7));
  EXPECT_EQ(WholeSeconds(Next(std::nullopt)), 2);
  Next(std::nullopt);
  EXPECT_FALSE(Next(std::nullopt).threads[0].wait);
}

TEST_F(Tracker, ALockThatServesAnotherWaiterIsYoungAgain) {
  threads_[0].ran = threads_[1].ran = false;
  Next(Lock(), Lock());
  EXPECT_EQ(Next(Lock(), Lock()).resources[0].unchanged_ns, kSecond);
  const Look look = Next(Lock());
  EXPECT_EQ(WholeSeconds(look), 2);
  EXPECT_EQ(look.resources[0].unchanged_ns, 0);
}

TEST_F(Tracker, AHolderThatHasSleptDatesTheLockAtTheFirstLook) {
  threads_[2].record.asleep_ns = 90 * kSecond;
  EXPECT_EQ(Next(Lock()).resources[0].unchanged_ns, 90 * kSecond);
}

}  // namespace
}  // namespace torchbpf
