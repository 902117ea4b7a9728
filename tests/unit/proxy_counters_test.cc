// Hosts of more GPUs than a test can start. The counters come from a ring that is played one step at a time.
#include "analysis/proxy_counters.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <utility>

namespace torchbpf {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::FieldsAre;
using testing::IsEmpty;

// An all-reduce on one channel. Each vector is by rank, and a connection has its sender's number.
class Ring {
 public:
  static constexpr int kChunk = 4;
  static constexpr int kRounds = 3;

  Ring(int hosts, int per_host) : size_(hosts * per_host), per_host_(per_host) {}

  int Length() const { return kRounds * RoundLength(); }
  void StopGpu(int rank, int after) { limit_[rank] = after; }
  void CutLinkFrom(int rank, int after) { capacity_[rank] = after; }

  CommunicatorViews Play() {
    for (bool moved = true; std::exchange(moved, false);) {
      for (int rank = 0; rank < size_; ++rank) moved = Step(rank) || moved;
    }
    CommunicatorViews views;
    for (int rank = 0; rank < size_; ++rank) {
      Communicator& own = communicators[rank];
      own = {.rank = rank, .size = size_, .hosts = size_ / per_host_, .host = rank / per_host_};
      own.proxy = Proxy{.ring_next = {Next(rank)}, .tree_parent = {0}};
      if (IsProxied(rank)) own.proxy->operations.push_back(End(rank, /*sends=*/true));
      if (IsProxied(Previous(rank))) own.proxy->operations.push_back(End(Previous(rank), /*sends=*/false));
      views[rank] = &own;
    }
    return views;
  }

  std::map<int, Communicator> communicators;

 private:
  int Next(int rank) const { return (rank + 1) % size_; }
  int Previous(int rank) const { return (rank + size_ - 1) % size_; }
  int RoundLength() const { return (2 * size_ - 1) * kChunk; }
  int Steps() const { return kRounds * (RoundLength() - kChunk); }
  bool IsProxied(int from) const { return Next(from) % per_host_ == 0; }
  int Delivered(int from) const {
    return IsProxied(from) ? std::min({sent_[from], taken_[from] + kProxySlots, capacity_[from]}) : sent_[from];
  }
  int Room(int from) const { return (IsProxied(from) ? Delivered(from) : taken_[from]) + kProxySlots; }

  bool Step(int rank) {
    const int from = Previous(rank);
    const bool takes = position_[rank] % RoundLength() >= kChunk;
    const bool sends = position_[rank] % RoundLength() < RoundLength() - kChunk;
    if (position_[rank] == limit_[rank] || (takes && taken_[from] == Delivered(from)) ||
        (sends && sent_[rank] == Room(rank))) {
      return false;
    }
    ++position_[rank];
    taken_[from] += static_cast<int>(takes);
    sent_[rank] += static_cast<int>(sends);
    return true;
  }

  ProxyOperation End(int from, bool sends) const {
    ProxyOperation end{.rank = sends ? from : Next(from), .peer = sends ? Next(from) : from, .sends = sends};
    if ((sends ? Delivered(from) : taken_[from]) == Steps()) {
      end.base = Steps();
      return end;
    }
    end.pattern = ProxyPattern::kRingTwice;
    end.simple = true;
    end.chunk = kChunk;
    end.steps = Steps();
    end.posted = std::min(Steps(), sends ? Room(from) : taken_[from] + kProxySlots);
    end.network = Delivered(from);
    end.arrived = sends ? 0 : Delivered(from);
    end.gpu = sends ? sent_[from] : taken_[from];
    return end;
  }

  int size_;
  int per_host_;
  std::vector<int> position_ = std::vector<int>(size_);
  std::vector<int> sent_ = std::vector<int>(size_);
  std::vector<int> taken_ = std::vector<int>(size_);
  std::vector<int> limit_ = std::vector<int>(size_, Length());
  std::vector<int> capacity_ = std::vector<int>(size_, Length());
};

TEST(ProxyCounters, NameTheOneStuckGpuAmongTheEightOfItsHost) {
  for (int rank = 0; rank < 24; ++rank) {
    Ring ring(3, 8);
    ring.StopGpu(rank, ring.Length() / 3 + 5 * rank);
    const CommunicatorViews views = ring.Play();
    EXPECT_THAT(FindUndelivered(views), IsEmpty());
    EXPECT_THAT(FindLags(views, false), ElementsAre(testing::Field(&Lag::ranks, ElementsAre(rank))));
  }
}

// At the start and at the end of a collective, too little data is held back to tell the GPUs of a host apart.
TEST(ProxyCounters, NeverExcuseTheStuckGpuOrSuspectAnotherHost) {
  for (int rank = 4; rank < 8; ++rank) {
    for (int after = 0; after < Ring(3, 4).Length(); after += 3) {
      Ring ring(3, 4);
      ring.StopGpu(rank, after);
      for (const Lag& lag : FindLags(ring.Play(), false)) {
        EXPECT_THAT(lag.ranks, Contains(rank)) << after;
        EXPECT_THAT(lag.ranks, testing::IsSubsetOf({4, 5, 6, 7})) << after;
      }
    }
  }
}

TEST(ProxyCounters, BlameNoGpuOnceAProxyHasGivenUpAReceive) {
  Ring ring(3, 1);
  ring.StopGpu(2, ring.Length() / 3);
  CommunicatorViews views = ring.Play();
  ASSERT_THAT(FindLags(views, false), testing::Not(IsEmpty()));
  Communicator failed = *views.at(1);
  failed.proxy->gave_up = true;
  views[1] = &failed;
  EXPECT_THAT(FindLags(views, false), IsEmpty());
}

TEST(ProxyCounters, NameTheLinkThatIsCutAndNoGpu) {
  for (const int after : {0, 7, 100}) {
    Ring ring(4, 8);
    ring.CutLinkFrom(15, after);
    const CommunicatorViews views = ring.Play();
    EXPECT_THAT(FindUndelivered(views), ElementsAre(FieldsAre(15, 16, 0, testing::Gt(after), after)));
    EXPECT_THAT(FindLags(views, false), IsEmpty());
  }
}

TEST(ProxyCounters, NameNothingIfARankIsMissingOrCutsTheMessageUpDifferently) {
  Ring ring(3, 2);
  ring.StopGpu(2, 30);
  CommunicatorViews views = ring.Play();
  ASSERT_THAT(FindLags(views, false), testing::SizeIs(1));
  ring.communicators[0].proxy->operations.at(0).steps *= 2;
  EXPECT_THAT(FindLags(views, false), IsEmpty());
  views = ring.Play();
  views.erase(5);
  EXPECT_THAT(FindLags(views, false), IsEmpty());
}

}  // namespace
}  // namespace torchbpf
