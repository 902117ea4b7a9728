// Works out which operation each GPU is stuck at. A call returns once it is queued, so the thread that blocks later
// does not say.
#pragma once

#include <optional>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "base/id_map.h"
#include "torchbpf/snapshot.h"

namespace torchbpf {

class DeviceQueues {
 public:
  // Counts as issued what a thread inside NCCL has yet to launch.
  explicit DeviceQueues(Inspection& inspection);

  // What may be the oldest unfinished operation of the waiter's rank, the likeliest first.
  std::vector<GroupWait> Candidates(const DeviceWait& wait) const;

  // A wait in the group of that name or else in the process's largest, unless its GPU is at some known operation.
  std::optional<GroupWait> Unrecorded(const DeviceWait& wait, CollectiveKind kind) const;

  // Whether the process waits for its GPU although none of its operations is unfinished.
  bool WaitsUnexplained(int pid) const;
  bool IsClosing(int pid) const { return states_.Get(pid).closing; }

  int AnyGroupOf(int pid) const;  // -1 if it is in none.

  // For a destroy: whether a CUDA graph still uses the communicator, and whether that could be read.
  bool IsHeldByGraphs(const DeviceWait& wait) const { return GraphsOf(wait) > 0; }
  bool KnowsOfGraphs(const DeviceWait& wait) const { return GraphsOf(wait).has_value(); }

  // Whether the process's GPU has something else to finish before it can begin this collective.
  bool QueuedBehind(int pid, int group, int64_t sequence) const;

  // The sends and receives that its GPU is at, which may have been launched as one.
  std::vector<Operation> LeadingTransfers(int pid) const;

  // The thread that waits for the process's GPU, and the one that is inside NCCL. 0 for none.
  int WaiterOf(int pid) const;
  int EnteringThreadOf(int pid) const;

 private:
  struct Membership {
    int group;
    Member* member;
  };
  struct State {
    const Device* device = nullptr;
    absl::InlinedVector<Membership, 4> groups;
    absl::InlinedVector<const Queued*, 1> left;  // What is unfinished, or could not have finished. Oldest first.
    int waiter = 0;
    int entering = 0;
    bool closing = false;
  };

  std::optional<int> GraphsOf(const DeviceWait& wait) const;
  void CountEntering(State& state) const;
  bool Replay(bool by_stream);
  static std::optional<int> RankIn(const State& state, int group);

  const Inspection& inspection_;
  std::vector<int64_t> issued_by_all_;  // By group.
  std::vector<int64_t> issued_by_any_;
  IdMap<State> states_;  // By pid.
};

}  // namespace torchbpf
