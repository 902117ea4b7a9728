// Comparing what ranks have issued.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "torchbpf/snapshot.h"

namespace torchbpf {

// A detail that could not be read on one side is no difference.
bool Match(const Operation& left, const Operation& right);

// Null if the member has no such collective pending, or in its history.
const Operation* FindOperation(const Member& member, int64_t sequence, bool also_recent);

// The ranks of all camps but the largest, or of all on a tie.
std::vector<int> OutsideMajority(std::vector<std::vector<int>> camps);

struct Discrepancy {
  std::vector<int> odd_ranks;
  std::string detail;  // Such as "rank 0 has launched 1 reduce, and rank 1 has launched 0".
};

// What the counts by kind show of a mismatch, where there is no history. `all_blocked` says that every member waits
// for its GPU, so that none is just late.
std::optional<Discrepancy> CompareLaunches(const Group& group, bool all_blocked);

}  // namespace torchbpf
