#include "base/rank_text.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace torchbpf {

std::string FormatRanks(std::vector<int> ranks) {
  constexpr size_t kMaxRanges = 12;
  std::ranges::sort(ranks);
  ranks.erase(std::unique(ranks.begin(), ranks.end()), ranks.end());
  std::vector<std::string> ranges;
  size_t first = 0;
  while (first < ranks.size() && ranges.size() < kMaxRanges) {
    size_t last = first;
    while (last + 1 < ranks.size() && ranks[last + 1] - 1 == ranks[last]) ++last;
    if (last < first + 2) last = first;
    ranges.push_back(last == first ? absl::StrCat(ranks[first]) : absl::StrCat(ranks[first], "-", ranks[last]));
    first = last + 1;
  }
  return absl::StrCat(ranks.size() == 1 ? "rank " : "ranks ", absl::StrJoin(ranges, ","),
                      first < ranks.size() ? absl::StrCat(" and ", ranks.size() - first, " more") : "");
}

std::string CallName(const Operation& operation) {
  return operation.called.empty() ? operation.kind.name() : operation.called;
}

std::string OperationName(const Operation& operation) {
  if (operation.peer) {
    return absl::StrCat(CallName(operation), operation.kind == CollectiveKind::kSend ? " to rank " : " from rank ",
                        *operation.peer);
  }
  return operation.sequence > 0 ? absl::StrCat(CallName(operation), " #", operation.sequence) : CallName(operation);
}

std::string OperationDetails(const Operation& operation) {
  std::vector<std::string> details;
  if (operation.count) details.push_back(absl::StrCat(operation.dtype, " x ", *operation.count));
  if (operation.root) details.push_back(absl::StrCat("root ", *operation.root));
  return details.empty() ? "" : absl::StrCat(" (", absl::StrJoin(details, ", "), ")");
}

}  // namespace torchbpf
