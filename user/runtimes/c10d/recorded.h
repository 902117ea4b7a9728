// The entries of PyTorch's Flight Recorder, whether they are read from its memory or from its dumps.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "target/memory.h"
#include "torchbpf/snapshot.h"

namespace torchbpf {

struct Recorded {
  uint64_t id = 0;
  std::string backend;
  std::string group;
  Operation operation;      // Its peer is a rank in the group.
  int64_t transfer = 0;     // Its place among the group's sends and receives.
  bool ends_batch = false;  // It is no operation, but stands for those before it, which were launched as one.
  bool finished = false;
  Nanos created_ns = 0;  // By the wall clock.
  Nanos timeout_ns = 0;
  Address pthread = 0;
  Address address = 0;    // These three are set only if it was read from memory.
  Address traceback = 0;  // Of the field that points to it.
  size_t inputs = 0;      // How many tensors it was given.
};

// The entry that a collective of some number was recorded in.
struct Origin {
  int64_t sequence = 0;
  uint64_t id = 0;  // The rest are as in Recorded.
  Address entry = 0;
  Address traceback = 0;
};

inline Origin OriginOf(const Recorded& entry, int64_t sequence) {
  return {sequence, entry.id, entry.address, entry.traceback};
}

struct RecordedTensor {
  std::string dtype;
  std::vector<uint64_t> sizes;
};

// What follows from a name such as "nccl:all_reduce". `sequence` is 0 for a send or a receive, and `input` is given if
// there is just one.
Recorded RecordedCall(absl::string_view name, int64_t sequence, const std::optional<RecordedTensor>& input);

// Sets right the numbers and the completion of entries that were launched as one. They have to be oldest first.
void SettleBatches(std::vector<Recorded>& entries);

}  // namespace torchbpf
