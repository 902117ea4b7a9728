// What ranks do together. Each backend maps its own names onto these, so that any two can be compared.
#pragma once

#include <array>

#include "torchbpf/open_enum.h"
#include "torchbpf/wait_kind.h"

namespace torchbpf {

enum class CollectiveKind {
  // Only its number is known. It matches any other.
  kAny,
  // Collectives.
  kAllReduce,
  kAllReduceCoalesced,
  kSparseAllReduce,
  kAllGather,
  kAllGatherCoalesced,
  kAllToAll,
  kBroadcast,
  kReduce,
  kReduceScatter,
  kGather,
  kScatter,
  kBarrier,
  // Between two ranks.
  kSend,
  kRecv,
  // The making of a process group.
  kInitProcessGroup,
  kNewGroup,
  // Calls on a communicator that move no data.
  kGroupStart,
  kGroupEnd,
  kInit,
  kSplit,
  kShrink,
  kAbort,
  kDestroy,
};

struct CollectiveKindRow {
  CollectiveKind value{};
  const char* name = "";
  bool same_tensor = false;  // All ranks pass one tensor of the same type, which is therefore worth reading.
  WaitKind wait = WaitKind::kCollective;
};

inline constexpr auto kCollectiveKinds = std::to_array<CollectiveKindRow>({
    {CollectiveKind::kAny, "collective"},
    {CollectiveKind::kAllReduce, "all_reduce", true},
    {CollectiveKind::kAllReduceCoalesced, "all_reduce_coalesced"},
    {CollectiveKind::kSparseAllReduce, "sparse_all_reduce"},
    {CollectiveKind::kAllGather, "all_gather", true},
    {CollectiveKind::kAllGatherCoalesced, "all_gather_coalesced"},
    {CollectiveKind::kAllToAll, "all_to_all"},
    {CollectiveKind::kBroadcast, "broadcast", true},
    {CollectiveKind::kReduce, "reduce", true},
    {CollectiveKind::kReduceScatter, "reduce_scatter"},
    {CollectiveKind::kGather, "gather"},
    {CollectiveKind::kScatter, "scatter"},
    {CollectiveKind::kBarrier, "barrier"},
    {CollectiveKind::kSend, "send", false, WaitKind::kSend},
    {CollectiveKind::kRecv, "recv", false, WaitKind::kRecv},
    {CollectiveKind::kInitProcessGroup, "init_process_group"},
    {CollectiveKind::kNewGroup, "new_group"},
    {CollectiveKind::kGroupStart, "group_start"},
    {CollectiveKind::kGroupEnd, "group_end"},
    {CollectiveKind::kInit, "init"},
    {CollectiveKind::kSplit, "split"},
    {CollectiveKind::kShrink, "shrink"},
    {CollectiveKind::kAbort, "abort"},
    {CollectiveKind::kDestroy, "destroy"},
});
static_assert(IsInEnumOrder(kCollectiveKinds));
constexpr const auto& TableOf(CollectiveKind /*unused*/) { return kCollectiveKinds; }

// Only Gloo's works tell the forms of a kind apart. PyTorch's records do not.
inline OpenEnum<CollectiveKind> FamilyOf(const OpenEnum<CollectiveKind>& kind) {
  using enum CollectiveKind;
  if (kind.IsOneOf({kAllReduceCoalesced, kSparseAllReduce})) return kAllReduce;
  if (kind == kAllGatherCoalesced) return kAllGather;
  return kind;
}

}  // namespace torchbpf
