// When syscalls are traced, on a clock of the test's own.
#include "monitor/trace_policy.h"

#include <gtest/gtest.h>

#include <functional>
#include <utility>

namespace torchbpf {
namespace {

constexpr Nanos kTwoMinutes = 120 * kSecond;

// Threads that go round their loops once a second, and an inspection as often.
class Loops : public testing::Test {
 protected:
  struct Loop {
    SuspectedPoll poll;
    int gets_lock_every = 0;  // In seconds: 0 if it checks no file, and -1 if it never does.
  };

  // Returns for how many of them syscalls were traced on the whole host.
  int64_t Pass(int seconds) {
    const Nanos before = policy_.total(now_);
    for (int second = 0; second < seconds; ++second) {
      now_ += kSecond;
      std::vector<SuspectedPoll> polls;
      for (auto& [poll, every] : loops_) {
        poll.lasted_ns += kSecond;
        const bool traced = policy_.traces().syscalls || policy_.traces().pollers.contains(poll.tid);
        poll.checks_file = traced && every != 0;
        if (traced) ++poll.rounds;
        if (poll.checks_file) {
          const uint64_t turn = every > 0 ? now_ / kSecond / every : 0;
          poll.lock_age_ns = std::exchange(poll.lock, turn) == turn ? poll.lock_age_ns + kSecond : 0;
        }
        polls.push_back(poll);
      }
      policy_.Update(now_, polls);
    }
    return (policy_.total(now_) - before) / kSecond;
  }

  std::vector<Loop> loops_;
  TracePolicy policy_{kTwoMinutes};
  Nanos now_ = 0;
};

TEST_F(Loops, AHeartbeatIsTracedForOneRoundAndThenSeldom) {
  loops_ = {{{.tid = 1, .place = 1}}};
  EXPECT_EQ(Pass(100), 1);
  EXPECT_LE(Pass(3600), 7);
}

TEST_F(Loops, TheHeartbeatsOfManyJobsComeToShareTheirTraces) {
  for (int job = 1; job <= 20; ++job) {
    loops_.push_back({{.tid = job, .place = static_cast<uint64_t>(job)}});
    Pass(37);
  }
  Pass(1200);
  EXPECT_LE(Pass(3600), 36);
}

TEST_F(Loops, AStaleLockIsTracedUpToTheThresholdWhateverWasTracedJustBefore) {
  loops_ = {{{.tid = 1, .place = 1}}};
  Pass(5);
  loops_.push_back({{.tid = 2, .place = 2}, -1});
  Pass(123);
  EXPECT_GE(loops_[1].poll.lock_age_ns, kTwoMinutes);
  EXPECT_LE(Pass(3600), 36);
}

TEST_F(Loops, OnceALockIsKnownOnlyItsThreadIsTraced) {
  loops_ = {{{.tid = 7, .place = 1}, -1}};
  EXPECT_EQ(Pass(60), 1);
  EXPECT_EQ(policy_.traces().pollers, std::set{7});
  EXPECT_EQ(Pass(70), 0);
  EXPECT_GE(loops_[0].poll.lock_age_ns, kTwoMinutes);
  EXPECT_EQ(policy_.traces(), Traces());
}

TEST_F(Loops, ABusyLockIsTracedOnlyUntilItChangesHandsAndIsFoundOnceItGoesStale) {
  loops_ = {{{.tid = 1, .place = 1}, 3}};
  EXPECT_LE(Pass(3600), 90);
  EXPECT_LT(loops_[0].poll.lock_age_ns, 4 * kSecond);
  loops_[0].gets_lock_every = -1;
  Pass(3 * 120 + 5);
  EXPECT_GE(loops_[0].poll.lock_age_ns, kTwoMinutes);
}

TEST_F(Loops, ABusyLockIsTracedAgainBeforeItsThreadHasBeenQuietForTheThreshold) {
  loops_ = {{{.tid = 1, .place = 1}, 3}};
  Pass(10);
  const uint64_t rounds = loops_[0].poll.rounds;
  loops_[0].poll.quiet_ns = 60 * kSecond;
  Pass(70);
  EXPECT_EQ(loops_[0].poll.rounds, rounds);
  loops_[0].poll.quiet_ns = 80 * kSecond;
  Pass(5);
  EXPECT_GT(loops_[0].poll.rounds, rounds);
}

TEST_F(Loops, ALineThatOnceCheckedNothingIsTracedAgain) {
  loops_ = {{{.tid = 1, .place = 1}}};
  Pass(3600);
  loops_[0].gets_lock_every = -1;
  Pass(600 + 122);
  EXPECT_GE(loops_[0].poll.lock_age_ns, kTwoMinutes);
}

TEST_F(Loops, ATraceEndsWhenItsThreadHasGone) {
  loops_ = {{{.tid = 1, .place = 1}, -1}};
  Pass(10);
  loops_.clear();
  Pass(3);
  EXPECT_EQ(policy_.traces(), Traces());
}

}  // namespace
}  // namespace torchbpf
