// A model of how NCCL's kernels pass one channel's data along. It tells how far each would have come if none were
// stuck.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <vector>

namespace torchbpf {

// A kernel's loop, in steps. In each round of a ring it first only sends a chunk, then passes `hops - 1` on, and last
// only receives one. In a tree or a chain it passes each step on, and `hops` is 0.
struct KernelLoop {
  int64_t steps = 0;  // That pass over each connection.
  int64_t chunk = 1;
  int64_t hops = 0;

  int64_t Length() const;
  int64_t Sent(int64_t position) const;
  int64_t Taken(int64_t position) const;
  // The furthest that it can come if it may send, or take, no more than that.
  int64_t FurthestSending(int64_t room) const;
  int64_t FurthestTaking(int64_t available) const;
};

// A connection from one stage to another. A rank has one stage in a ring, and in a tree one for each direction.
struct Hop {
  int from = 0;
  int to = 0;
  // The rest is for one that passes a proxy thread. Within a host, the counters are in the GPUs' memory.
  bool proxied = false;
  int64_t room = 0;
  int64_t arrived = 0;
  std::optional<int64_t> sent;
  std::optional<int64_t> taken;
};

struct Shortfall {
  std::set<int> ranks;  // If any one of these were stuck, that would explain the counters.
  const Hop* hop = nullptr;
  bool of_sender = false;
  int64_t possible = 0;
};

// One for each set of stages that are joined within a host, and that are behind. `ranks` has each stage's. `exact` says
// that no stage can be ahead of the model either.
std::vector<Shortfall> FindShortfalls(const KernelLoop& loop, const std::vector<int>& ranks,
                                      const std::vector<Hop>& hops, bool exact);

}  // namespace torchbpf
