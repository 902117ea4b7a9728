#include "runtimes/gloo/recorded_history.h"

#include <algorithm>

namespace torchbpf::gloo {
namespace {

constexpr size_t kMaxLinedUp = 64;

// Recent versions record the call, and Gloo has no reduce-scatter but an all-reduce of each input.
Operation CarriedOut(Operation operation) {
  if (operation.kind != CollectiveKind::kReduceScatter) return operation;
  operation.called = operation.kind.name();
  operation.kind = CollectiveKind::kAllReduce;
  return operation;
}

// The work itself says more than its entry. False if they cannot be the same collective.
bool TakeDetails(const std::vector<Operation>& works, Operation& operation) {
  const auto work = std::ranges::find(works, operation.sequence, &Operation::sequence);
  if (work == works.end()) return true;
  if (FamilyOf(work->kind) != FamilyOf(operation.kind)) return false;
  std::string called = std::move(operation.called);
  operation = *work;
  operation.called = std::move(called);
  return true;
}

// Then no work had that number, and so the entries from there back may not have theirs.
bool ProbesSkipped(const LocalMember& member, int64_t sequence) {
  return !member.recent.empty() && member.recent[0].sequence < sequence &&
         std::ranges::count(member.recent, sequence, &Operation::sequence) == 0;
}

}  // namespace

RecordedHistory LineUp(const std::vector<Recorded>& entries, const LocalGroup& group) {
  const LocalMember& member = group.member;
  const int64_t last_finished = member.pending.empty() ? member.issued : member.pending[0].sequence - 1;
  RecordedHistory history;
  int64_t sequence = member.issued;
  for (auto entry = entries.rbegin(); entry != entries.rend() && sequence > 0; ++entry) {
    if (entry->group != group.name || entry->operation.sequence == 0) continue;
    if (history.operations.size() >= kMaxLinedUp) break;
    if (sequence != entry->operation.sequence && ProbesSkipped(member, sequence)) break;
    if (sequence >= last_finished) history.drift = sequence - entry->operation.sequence;
    const size_t works = entry->operation.kind == CollectiveKind::kReduceScatter ? entry->inputs : 1;
    for (size_t i = 0; i < works && sequence > 0; ++i, --sequence) {
      Operation& operation = history.operations.emplace_back(CarriedOut(entry->operation));
      operation.sequence = sequence;
      if (!TakeDetails(member.recent, operation) || !TakeDetails(member.pending, operation)) return {};
      history.origins.push_back(OriginOf(*entry, sequence));
    }
  }
  std::ranges::reverse(history.operations);
  std::ranges::reverse(history.origins);
  return history;
}

}  // namespace torchbpf::gloo
