#include "report/pace_rows.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/text.h"
#include "report/terminal.h"

namespace torchbpf {
namespace {

constexpr double kAlike = 0.05;
constexpr double kAlikeInArriving = 0.25;
constexpr size_t kMostSets = 256;

using Ranks = std::vector<const RankPace*>;

bool Alike(const RankPace& left, const RankPace& right) {
  return std::ranges::equal(left.shares, right.shares, [](double a, double b) { return std::abs(a - b) < kAlike; }) &&
         std::abs(left.last_to_arrive.value_or(0) - right.last_to_arrive.value_or(0)) < kAlikeInArriving;
}

template <typename List, typename Value>
double Mean(const List& list, Value value) {
  double total = 0;
  for (const auto* element : list) total += value(*element);
  return total / static_cast<double>(list.size());
}

double Waiting(const RankPace& rank) { return rank.ShareOf(TimeColumn::kCollectives) + rank.ShareOf(TimeColumn::kGpu); }

}  // namespace

std::vector<ChainRow> ChainOf(const Finding& finding) {
  std::vector<Row> rows;
  AppendFolded(finding.waiters, false, rows);
  AppendFolded(finding.culprits, true, rows);
  std::vector<ChainRow> chain;
  for (Row& row : rows) {
    const double share = Mean(row.entries, [](const Entry& entry) { return entry.share.value_or(0); });
    std::string what = absl::StrCat(Percent(share), " ", Printable(row.first().state));
    const bool are_ranks = row.first().rank && row.first().tid == row.first().pid;
    std::string label = are_ranks || row.entries.size() == 1
                            ? row.Label()
                            : absl::StrCat(Printable(row.first().label), ", and ", row.entries.size() - 1, " more");
    chain.push_back({std::move(row), std::move(label), std::move(what)});
  }
  return chain;
}

std::vector<std::vector<std::string>> PaceTable(const Pace& pace, size_t most_rows) {
  std::vector<Ranks> sets;
  for (const RankPace& rank : pace.ranks) {
    const auto compared = sets.begin() + static_cast<ptrdiff_t>(std::min(sets.size(), kMostSets));
    const auto set = std::find_if(sets.begin(), compared, [&](const Ranks& set) { return Alike(*set[0], rank); });
    (set != compared ? *set : sets.emplace_back()).push_back(&rank);
  }
  size_t left_out = 0;
  if (sets.size() > most_rows) std::ranges::stable_sort(sets, {}, [](const Ranks& set) { return Waiting(*set[0]); });
  for (; sets.size() > most_rows; sets.pop_back()) left_out += sets.back().size();

  std::vector<std::vector<std::string>> table(sets.size() + 1);
  const auto add_column = [&](const std::string& title, auto cell) {
    table[0].push_back(title);
    for (size_t i = 0; i < sets.size(); ++i) table[i + 1].push_back(cell(sets[i]));
  };
  add_column("", [](const Ranks& set) {
    Row row;
    for (const RankPace* rank : set) row.entries.push_back(&rank->entry);
    return row.Label();
  });
  for (size_t column = 0; column < kColumnTitles.size(); ++column) {
    const auto share = [&](const RankPace& rank) { return rank.shares.at(column); };
    if (column == static_cast<size_t>(TimeColumn::kGpu) && std::ranges::none_of(pace.ranks, share)) continue;
    add_column(kColumnTitles.at(column), [&](const Ranks& set) { return Percent(Mean(set, share)); });
  }
  if (std::ranges::any_of(pace.ranks, [](const RankPace& rank) { return rank.last_to_arrive.has_value(); })) {
    add_column("last to arrive", [](const Ranks& set) {
      return set[0]->last_to_arrive
                 ? Percent(Mean(set, [](const RankPace& rank) { return rank.last_to_arrive.value_or(0); }))
                 : "";
    });
  }
  if (left_out > 0) table.push_back({absl::StrCat(left_out, " more")});
  return table;
}

std::string PaceHeadline(const Report& report) {
  const bool could_hide = std::ranges::any_of(report.gaps, &Gap::could_hide_finding);
  const std::optional<double> rate =
      report.pace && !report.pace->ranks.empty() ? report.pace->ranks[0].steps_per_second : std::nullopt;
  return absl::StrCat(could_hide ? "No cause of slowness was found, but one could be hidden"
                                 : "No rank and no wait costs the job a tenth of its time",
                      rate ? absl::StrCat(": ", Rounded(*rate), " steps a second") : "");
}

}  // namespace torchbpf
