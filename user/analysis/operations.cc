#include "analysis/operations.h"

#include <algorithm>
#include <map>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "base/rank_text.h"

namespace torchbpf {
namespace {

using Launches = std::vector<Tally>;

int64_t Total(const Launches& launches) {
  uint64_t total = 0;
  for (const Tally& tally : launches) total += tally.count;
  return static_cast<int64_t>(total);
}

// The first kind of which `left` has more, if there is one.
std::optional<size_t> Excess(const Launches& left, const Launches& right, bool of_new_kind = false) {
  for (size_t kind = 0; kind < std::min(left.size(), right.size()); ++kind) {
    if (left[kind].count > right[kind].count && (!of_new_kind || right[kind].count == 0)) return kind;
  }
  return std::nullopt;
}

}  // namespace

bool Match(const Operation& left, const Operation& right) {
  const bool sized = left.count && right.count;
  const bool typed = !left.dtype.empty() && !right.dtype.empty();
  return left.kind == CollectiveKind::kAny || right.kind == CollectiveKind::kAny ||
         (left.kind == right.kind && (!sized || left.count == right.count) && (!typed || left.dtype == right.dtype) &&
          (!left.root || !right.root || left.root == right.root));
}

const Operation* FindOperation(const Member& member, int64_t sequence, bool also_recent) {
  const auto pending = std::ranges::find(member.pending, sequence, &Operation::sequence);
  if (pending != member.pending.end()) return &*pending;
  const Operation* recent = std::ranges::find(member.recent, sequence, &Operation::sequence);
  return also_recent && recent != member.recent.end() ? recent : nullptr;
}

bool HasFinishedItsLike(const Group& group, const Operation& operation) {
  return std::ranges::any_of(group.members, [&](const Member& member) {
    return std::ranges::any_of(member.recent, [&](const Operation& earlier) {
      return !member.completion_unknown && earlier.sequence < operation.sequence && Match(earlier, operation) &&
             FindOperation(member, earlier.sequence, /*also_recent=*/false) == nullptr;
    });
  });
}

void AddToCamp(const Operation& operation, int rank, std::vector<Camp>& camps) {
  const auto camp = std::ranges::find_if(camps, [&](const Camp& one) { return Match(*one.operation, operation); });
  (camp != camps.end() ? *camp : camps.emplace_back(Camp{&operation})).ranks.push_back(rank);
}

std::vector<Camp> CampsAt(const Group& group, int64_t sequence) {
  std::vector<Camp> camps;
  for (const Member& member : group.members) {
    const Operation* operation = FindOperation(member, sequence, /*also_recent=*/true);
    if (operation != nullptr && operation->kind != CollectiveKind::kAny) AddToCamp(*operation, member.rank, camps);
  }
  return camps;
}

std::vector<int> OutsideMajority(const std::vector<Camp>& camps) {
  std::vector<std::vector<int>> ranks(camps.size());
  std::ranges::transform(camps, ranks.begin(), &Camp::ranks);
  return OutsideMajority(std::move(ranks));
}

std::vector<HistoryClass> ClassesByHistory(const Group& group) {
  std::vector<HistoryClass> classes;
  absl::flat_hash_map<const Operation*, size_t> latest;  // By list.
  for (const Member& member : group.members) {
    const auto [slot, is_new] = latest.try_emplace(member.recent.begin());
    if (is_new || classes[slot->second].first->pending != member.pending) {
      slot->second = classes.size();
      classes.push_back({&member});
    }
    classes[slot->second].ranks.push_back(member.rank);
  }
  return classes;
}

int64_t FirstDifference(const Group& group) {
  absl::flat_hash_map<int64_t, const Operation*> issued;
  absl::flat_hash_set<const Operation*> histories;  // Most are copies of one.
  int64_t first = 0;
  for (const Member& member : group.members) {
    if (member.counts_transfers) return 0;
    if (!histories.insert(member.recent.begin()).second) continue;
    for (const Operation& operation : member.recent) {
      if (operation.kind == CollectiveKind::kAny || (first != 0 && operation.sequence >= first)) continue;
      if (!Match(*issued.try_emplace(operation.sequence, &operation).first->second, operation)) {
        first = operation.sequence;
      }
    }
  }
  return first;
}

std::vector<int> OutsideMajority(std::vector<std::vector<int>> camps) {
  std::ranges::stable_sort(camps, std::greater(), &std::vector<int>::size);
  const bool tie = camps.size() > 1 && camps[0].size() == camps[1].size();
  std::vector<int> odd;
  for (size_t i = tie ? 0 : 1; i < camps.size(); ++i) std::ranges::copy(camps[i], std::back_inserter(odd));
  std::ranges::sort(odd);
  return odd;
}

// Ranks that run the same sequence have counts that each include those of the ranks behind them.
std::optional<Discrepancy> CompareLaunches(const Group& group, bool all_blocked) {
  using Alike = std::pair<Launches, std::vector<int>>;
  std::map<Launches, std::vector<int>> by_launches;
  for (const Member& member : group.members) {
    if (!member.launches.empty()) by_launches[member.launches].push_back(member.rank);
  }
  std::vector<Alike> camps(by_launches.begin(), by_launches.end());
  std::ranges::stable_sort(camps, {}, [](const Alike& camp) { return Total(camp.first); });
  const auto describe = [](const Alike& more, const Alike& fewer, size_t kind) {
    return absl::StrCat("launches of ", more.first[kind].kind.name(), " are ", more.first[kind].count, " on ",
                        FormatRanks(more.second), " and ", fewer.first[kind].count, " on ", FormatRanks(fewer.second));
  };
  for (size_t i = 0; i + 1 < camps.size(); ++i) {
    if (!Excess(camps[i].first, camps[i + 1].first)) continue;
    const bool first_is_odd = camps[i].second.size() <= camps[i + 1].second.size();
    const Alike& odd = camps[first_is_odd ? i : i + 1];
    const Alike& usual = camps[first_is_odd ? i + 1 : i];
    const std::optional<size_t> kind = Excess(odd.first, usual.first);
    if (!kind) continue;
    return Discrepancy{OutsideMajority({odd.second, usual.second}), describe(odd, usual, *kind)};
  }
  // A few ranks that alone have ever launched some kind are more likely in a branch of their own than just ahead.
  const bool has_history =
      std::ranges::any_of(group.members, [](const Member& member) { return !member.recent.empty(); });
  if (!all_blocked || has_history || camps.size() != 2 || camps[1].second.size() > camps[0].second.size()) {
    return std::nullopt;
  }
  const std::optional<size_t> kind = Excess(camps[1].first, camps[0].first, /*of_new_kind=*/true);
  if (!kind) return std::nullopt;
  return Discrepancy{camps[1].second, describe(camps[1], camps[0], *kind)};
}

}  // namespace torchbpf
