#include "runtimes/c10d/recorded.h"

#include <map>
#include <set>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "base/rank_text.h"
#include "base/text.h"
#include "rules/calls.h"

namespace torchbpf {
namespace {

Operation OperationNamed(absl::string_view name) {
  Operation operation{.kind = CollectiveNamed(name)};
  int peer = 0;
  if (IsTransfer(operation) && absl::SimpleAtoi(name.substr(name.find_last_of(">-") + 1), &peer) && peer >= 0) {
    operation.peer = peer;
  }
  return operation;
}

// The forms of all_gather and reduce_scatter that take a list allow tensors of unequal sizes.
bool SizesMustAgree(absl::string_view name, const Operation& operation) {
  if (absl::StrContains(name, "coalesced")) return false;
  if (operation.kind.IsOneOf({CollectiveKind::kAllGather, CollectiveKind::kReduceScatter})) {
    return ContainsAny(name, {"_base", "_single"});
  }
  return operation.kind.row().same_tensor;
}

void AddSize(absl::string_view name, const RecordedTensor& input, Operation& operation) {
  const bool sized = SizesMustAgree(name, operation);
  if (!sized && (operation.kind != CollectiveKind::kAllGather || absl::StrContains(name, "coalesced"))) return;
  operation.dtype = input.dtype;
  uint64_t count = 1;
  for (const uint64_t size : input.sizes) count *= size;
  if (count >> 48 == 0 && sized) operation.count = count;
}

// The entry that ends a batch of sends and receives has their number, but also that of the last collective.
void UnnumberBatchesOfTransfers(std::vector<Recorded>& entries) {
  std::map<std::string, const Recorded*> previous;
  for (Recorded& entry : entries) {
    const Recorded* before = std::exchange(previous[entry.group], &entry);
    if (entry.ends_batch &&
        (before == nullptr || (IsTransfer(before->operation) && before->transfer == entry.transfer))) {
      entry.operation.sequence = 0;
    }
  }
}

// Only the last of the entries that were launched as one is ever retired. A group's work ends in order.
void SpreadCompletion(std::vector<Recorded>& entries) {
  std::set<std::string> groups_done;
  std::set<std::pair<std::string, int64_t>> transfers_done;
  for (auto entry = entries.rbegin(); entry != entries.rend(); ++entry) {
    if (entry->operation.sequence > 0) {
      if (entry->finished) groups_done.insert(entry->group);
      entry->finished = groups_done.contains(entry->group);
    } else {
      if (entry->finished) transfers_done.emplace(entry->group, entry->transfer);
      entry->finished = transfers_done.contains({entry->group, entry->transfer});
    }
  }
}

}  // namespace

Recorded RecordedCall(absl::string_view name, int64_t sequence, const std::optional<RecordedTensor>& input) {
  const std::pair<std::string, std::string> parts = absl::StrSplit(name, absl::MaxSplits(':', 1));
  Recorded entry{.backend = parts.first.substr(0, 4),
                 .operation = OperationNamed(parts.second),
                 .ends_batch = parts.second == "coalesced"};
  if (sequence == 0 || IsTransfer(entry.operation)) return entry;
  entry.operation.sequence = sequence;
  if (input) AddSize(parts.second, *input, entry.operation);
  return entry;
}

void SettleBatches(std::vector<Recorded>& entries) {
  UnnumberBatchesOfTransfers(entries);
  SpreadCompletion(entries);
}

}  // namespace torchbpf
