// Comparing what ranks have issued.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "torchbpf/snapshot.h"

namespace torchbpf {

inline bool HasRoot(const Operation& operation) {
  using enum CollectiveKind;
  return operation.kind.IsOneOf({kBroadcast, kReduce, kGather, kScatter});
}

// A detail that could not be read on one side is no difference.
bool Match(const Operation& left, const Operation& right);

// Null if the member has no such collective pending, or in its history.
const Operation* FindOperation(const Member& member, int64_t sequence, bool also_recent);

// Whether some rank is known to have finished a collective of that kind and size before it.
bool HasFinishedItsLike(const Group& group, const Operation& operation);

// The members' ranks, sorted by what they issued as that collective. Those whose record lacks it are left out.
struct Camp {
  const Operation* operation = nullptr;
  std::vector<int> ranks;
};
void AddToCamp(const Operation& operation, int rank, std::vector<Camp>& camps);
std::vector<Camp> CampsAt(const Group& group, int64_t sequence);
std::vector<int> OutsideMajority(const std::vector<Camp>& camps);

// The number of the first collective on record that the members did not issue alike. 0 if there is none.
int64_t FirstDifference(const Group& group);

// The ranks of all camps but the largest, or of all on a tie.
std::vector<int> OutsideMajority(std::vector<std::vector<int>> camps);

struct Discrepancy {
  std::vector<int> odd_ranks;
  std::string detail;  // Such as "rank 0 has launched 1 reduce, and rank 1 has launched 0".
};

// What the counts by kind show of a mismatch, where there is no history. `all_blocked` says that every member waits
// for its GPU, so that none is just late.
std::optional<Discrepancy> CompareLaunches(const Group& group, bool all_blocked);

// Members of a group with the same recent and pending operations.
struct HistoryClass {
  const Member* first = nullptr;
  std::vector<int> ranks;
};

// It goes by the lists that members share, so two classes can still be equal.
std::vector<HistoryClass> ClassesByHistory(const Group& group);

}  // namespace torchbpf
