#include "analysis/rank_values.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "base/rank_text.h"
#include "base/sort_by_key.h"
#include "base/text.h"

namespace torchbpf {
namespace {

constexpr size_t kLongestListOfRanks = 40;
constexpr ptrdiff_t kExampleRanks = 3;
constexpr size_t kMaxValuesShown = 3;

}  // namespace

std::string RanksInBrief(std::vector<int> ranks) {
  std::ranges::sort(ranks);
  std::string listed = FormatRanks(ranks);
  if (listed.size() <= kLongestListOfRanks) return listed;
  return absl::StrCat(Count(ranks.size(), "rank"), " (",
                      absl::StrJoin(ranks.begin(), ranks.begin() + kExampleRanks, ", "), " and more)");
}

std::string RanksThat(const std::vector<int>& ranks, absl::string_view one, absl::string_view many) {
  return absl::StrCat(RanksInBrief(ranks), " ", ranks.size() == 1 ? one : many);
}

std::vector<ValueOnRanks> RarestFirst(RanksByValue ranks_by_value) {
  std::vector<ValueOnRanks> values;
  values.reserve(ranks_by_value.size());
  for (auto& entry : ranks_by_value) {
    std::ranges::sort(values.emplace_back(ValueOnRanks{entry.first, std::move(entry.second)}).ranks);
  }
  SortByKey(values,
            [](const ValueOnRanks& value) { return std::tuple(value.ranks.size(), value.ranks.at(0), value.text); });
  return values;
}

std::string ValuesInWords(const std::vector<ValueOnRanks>& values) {
  std::vector<std::string> parts;
  for (size_t i = 0; i < values.size(); ++i) {
    if (i + 1 < kMaxValuesShown || i + 1 == values.size()) {
      parts.push_back(absl::StrCat(values[i].text, " on ", RanksInBrief(values[i].ranks)));
    }
  }
  return absl::StrJoin(parts, ", and ") + (parts.size() < values.size() ? ", and has other values on the rest" : "");
}

}  // namespace torchbpf
