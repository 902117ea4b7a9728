// Finds, from the counters of NCCL's proxy threads, the link that does not deliver or the GPU that does not do its
// part. In a ring everyone waits for everyone, so what tells is who could move and has not. Ranks are a communicator's.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "absl/container/btree_map.h"
#include "torchbpf/snapshot.h"

namespace torchbpf {

// One communicator, as each of its ranks that was seen has it.
using CommunicatorViews = absl::btree_map<int, const Communicator*>;

inline bool HasUnkeptError(const Communicator& view) { return view.error.empty() && view.proxy && view.proxy->gave_up; }

// Data that one rank has ready or has sent, and that the other waits for.
struct Undelivered {
  int from = 0;
  int to = 0;
  int channel = 0;
  int64_t sent = 0;  // Steps of the operation that the receiver is in.
  int64_t received = 0;
};
std::vector<Undelivered> FindUndelivered(const CommunicatorViews& views);

// Ranks whose GPUs together could have come further than they have.
struct Lag {
  std::set<int> ranks;  // One of these is at fault. Hops within a host pass no proxy, so there may be several.
  int rank = 0;         // The rest is one counter that shows it: that of this rank's connection to `peer`.
  int peer = 0;
  int channel = 0;
  bool sends = false;
  int64_t done = 0;
  int64_t possible = 0;
};

// In the oldest collective that is under way, or with `pairs` in its sends and receives. Empty also if a rank's
// counters are missing or it has an error, if the ranks are not in the same operation, or if its algorithm is not a
// ring or a tree.
std::vector<Lag> FindLags(const CommunicatorViews& views, bool pairs);

}  // namespace torchbpf
