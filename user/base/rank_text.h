// Ranks and their operations in words.
#pragma once

#include <string>
#include <vector>

#include "torchbpf/snapshot.h"

namespace torchbpf {

// "rank 2", "ranks 0-5,7".
std::string FormatRanks(std::vector<int> ranks);

// The call that the program made, such as "reduce_scatter_tensor", or else the kind that is carried out.
std::string CallName(const Operation& operation);

// "all_reduce #7699", "recv from rank 1".
std::string OperationName(const Operation& operation);

// " (float32 x 6553600, root 0)", or nothing.
std::string OperationDetails(const Operation& operation);

inline bool IsTransfer(const Operation& operation) {
  return operation.kind.IsOneOf({CollectiveKind::kSend, CollectiveKind::kRecv});
}

}  // namespace torchbpf
