#include "kernel/budget.h"

#include <gtest/gtest.h>

namespace torchbpf {
namespace {

// Two probes at 1 us a hit under a budget of 1%: 10,000 hits a second for each core.
class Budget : public testing::Test {
 protected:
  Budget() { Second(0, 0); }

  void Second(uint64_t first, uint64_t second, bool stalled = false, int cores = 1) {
    hits_[0] += budget_.Allows(0) ? first : 0;
    hits_[1] += budget_.Allows(1) ? second : 0;
    budget_.Update(now_ += kSecond, hits_, cpu_ += cores * kSecond, {stalled, stalled});
  }

  ProbeBudget budget_{0.01, {1000, 1000}};
  std::vector<uint64_t> hits_ = {0, 0};
  Nanos now_ = 0;
  Nanos cpu_ = 0;
};

TEST_F(Budget, TurnsOffTheDearestUntilTheRestFit) {
  Second(4000, 5000);
  EXPECT_TRUE(budget_.Allows(0) && budget_.Allows(1));
  Second(7000, 5000);
  EXPECT_FALSE(budget_.Allows(0));
  EXPECT_TRUE(budget_.Allows(1));
  EXPECT_EQ(budget_.HitsPerSecond(0), 7000);
}

TEST_F(Budget, GrowsWithTheJobsCpuTime) {
  Second(70'000, 0, false, 8);
  EXPECT_TRUE(budget_.Allows(0));
}

TEST_F(Budget, RearmsOnlyWhenProgressStops) {
  for (int i = 0; i < 100; ++i) Second(50'000, 0);
  EXPECT_FALSE(budget_.Allows(0));
  Second(0, 0, /*stalled=*/true);
  EXPECT_TRUE(budget_.Allows(0));
}

TEST_F(Budget, BacksOffWhereAProbeStaysHotBesideAStall) {
  int seconds_on = 0;
  for (int i = 0; i < 600; ++i) {
    Second(50'000, 0, /*stalled=*/true);
    seconds_on += static_cast<int>(budget_.Allows(0));
  }
  EXPECT_GT(seconds_on, 5);
  EXPECT_LT(seconds_on, 20);
}

TEST(NoBudget, NeverAllowsAProbe) {
  ProbeBudget budget(0, {1000});
  for (int i = 0; i < 3; ++i) budget.Update(i * kSecond, {0}, 0, {true});
  EXPECT_FALSE(budget.Allows(0));
}

}  // namespace
}  // namespace torchbpf
