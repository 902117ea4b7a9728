// What a snapshot holds of a process's use of a GPU and of NCCL.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "torchbpf/boxed.h"
#include "torchbpf/nanos.h"
#include "torchbpf/operation.h"
#include "torchbpf/shared_string.h"

namespace torchbpf {

// An operation in the queue of a GPU.
struct Queued {
  int group = 0;  // An index into Inspection::groups.
  Operation operation;
  uint64_t stream = 0;
  bool unfinished = false;  // Known to be. Otherwise it is only known to have been launched.
  std::optional<Nanos> timeout_in_ns;
};

// How a collective's data passes among the ranks. kPair is a send or a receive, also one that is part of a collective.
enum class ProxyPattern { kIdle, kRing, kRingTwice, kChain, kTree, kPair, kOther };

inline constexpr int kProxySlots = 8;  // How many steps a connection holds.

// What NCCL's proxy thread is doing at one end of a connection between hosts. Ranks are those of the communicator.
struct ProxyOperation {
  int rank = 0;
  int peer = 0;
  bool sends = false;
  int channel = 0;
  int64_t base = 0;  // The connection's steps before this operation, or all of them if it is idle.
  ProxyPattern pattern = ProxyPattern::kIdle;
  int64_t number = 0;   // Grows from one operation to the next. That of a collective is the same on all ranks.
  bool simple = false;  // The protocol. With the others, a GPU does not wait for a step that is empty.
  int chunk = 0;        // The steps that a rank handles in one go.
  // The rest count from `base`: all the operation's steps, and those that have come so far.
  int64_t steps = 0;
  int64_t posted = 0;          // There is a buffer for them.
  int64_t network = 0;         // The network has taken them, or has delivered them.
  int64_t arrived = 0;         // For a receive: the GPU has been told of them.
  std::optional<int64_t> gpu;  // The GPU has filled them, or has taken them.

  bool active() const { return pattern != ProxyPattern::kIdle; }
  bool operator==(const ProxyOperation&) const = default;
};

struct Proxy {
  std::vector<ProxyOperation> operations;  // Of idle connections, only those of the ring and the tree.
  std::vector<int> ring_next;              // These two are by channel. The root of a tree is its own parent.
  std::vector<int> tree_parent;
  bool gave_up = false;  // A receive has ended before its last step. NCCL 2.26 and 2.27 keep no error for that.

  bool operator==(const Proxy&) const = default;
};

struct Communicator {
  uint64_t address = 0;
  SharedString id;  // NCCL's commHash, which all its ranks share.
  int rank = 0;
  int size = 0;
  int device = 0;  // As the process numbers them, after CUDA_VISIBLE_DEVICES.
  std::vector<Tally> launches;
  SharedString error;  // Its asynchronous one, or its proxy's, such as "ncclRemoteError".
  SharedString group;  // The name of the process group that uses it, if one does.
  // The rest need DWARF.
  int hosts = 0;  // As NCCL counts and numbers them.
  int host = 0;
  std::optional<int> graphs;  // How many launches of it live on in CUDA graphs.
  Boxed<Proxy> proxy;
};

// A call into NCCL, as a probe saw it. Ranks are those of the communicator.
struct NcclCall {
  SharedString function;
  int tid = 0;
  uint64_t communicator = 0;
  Operation operation;  // With its count, whether or not ranks must agree on that.
  uint64_t stream = 0;
  std::optional<int> size;  // These three are for calls that make a communicator.
  std::optional<int> rank;
  std::optional<int> color;
};

// The oldest kernel of a stream that has not ended, from CUPTI.
struct Kernel {
  std::string name;
  uint64_t stream = 0;
  int behind = 0;  // How many more were launched after it.
  Nanos age_ns = 0;
};

// An environment variable.
struct Setting {
  SharedString name;
  SharedString value;
};

// One process's use of a GPU.
struct Device {
  int pid = 0;
  SharedString gpu;
  SharedString nccl_version;
  SharedString layout;        // Where the offsets in a communicator came from: "dwarf" or "accessors".
  std::vector<Queued> queue;  // Oldest first, across its groups.
  std::vector<Communicator> communicators;
  std::vector<NcclCall> calls;                   // The latest, oldest first.
  std::vector<Kernel> kernels;                   // The oldest first.
  SharedString bus_id;                           // Such as "0000:19:00.0".
  std::optional<std::vector<Setting>> settings;  // Those of NCCL's that have to agree, as far as they are set.
};

}  // namespace torchbpf
