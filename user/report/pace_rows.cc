#include "report/pace_rows.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "absl/strings/str_join.h"
#include "base/rank_text.h"
#include "base/text.h"
#include "base/time.h"
#include "report/markup.h"
#include "report/terminal.h"

namespace torchbpf {
namespace {

constexpr double kAlike = 0.05;
constexpr double kAlikeInArriving = 0.25;
constexpr size_t kMostSets = 256;
constexpr size_t kMostRankListWidth = 40;
constexpr size_t kMostLines = 6;
constexpr double kLeastPhaseShown = 0.005;
constexpr double kLeastChange = 0.05;

using Ranks = std::vector<const RankPace*>;

bool Alike(const RankPace& left, const RankPace& right) {
  return std::ranges::equal(left.phases, right.phases, [](double a, double b) { return std::abs(a - b) < kAlike; }) &&
         std::abs(left.last_to_arrive.value_or(0) - right.last_to_arrive.value_or(0)) < kAlikeInArriving;
}

template <typename List, typename Value>
double Mean(const List& list, Value value) {
  double total = 0;
  for (const auto* element : list) total += value(*element);
  return total / static_cast<double>(list.size());
}

double Waiting(const RankPace& rank) { return rank.ShareOf(TimeColumn::kCollectives) + rank.ShareOf(TimeColumn::kGpu); }

std::string InSeconds(double seconds) { return FormatInterval(static_cast<Nanos>(std::min(seconds, 1e9) * kSecond)); }

}  // namespace

std::vector<ChainRow> ChainOf(const Finding& finding) {
  std::vector<Row> rows;
  AppendFolded(finding.waiters, false, rows);
  AppendFolded(finding.culprits, true, rows);
  std::vector<ChainRow> chain;
  for (Row& row : rows) {
    std::string what = Printable(row.first().state);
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
  for (size_t phase = 0; phase < kPhases; ++phase) {
    const auto share = [&](const RankPace& rank) { return rank.phases.at(phase); };
    if (std::ranges::none_of(pace.ranks, [&](const RankPace& rank) { return share(rank) >= kLeastPhaseShown; })) {
      continue;
    }
    add_column(kPhaseTitles.at(phase), [&](const Ranks& set) { return Percent(Mean(set, share)); });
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

std::string StepHeadline(const Pace& pace) {
  if (!pace.steps_per_second) {
    return absl::StrCat("No steps were counted in ", FormatDuration(pace.duration_ns), ". The time went to");
  }
  return absl::StrCat("A step takes ", InSeconds(1 / *pace.steps_per_second), ", which makes ",
                      Rounded(*pace.steps_per_second), " a second");
}

std::span<const CostlyLine> LinesShown(const std::vector<CostlyLine>& lines, double least_share, bool all) {
  const size_t large = std::ranges::count_if(lines, [&](const CostlyLine& line) { return line.share >= least_share; });
  return std::span(lines).first(all ? lines.size() : std::min(large, kMostLines));
}

std::vector<std::string> DetailsOf(const CostlyLine& line) {
  const bool several = line.parts.size() > 1 && line.parts[1].share >= kLeastLineShown;
  std::vector<std::string> rows;
  for (const LinePart& part : line.parts) {
    if (!rows.empty() && part.share < kLeastLineShown) break;
    std::vector<std::string> words;
    if (several || part.phase != Phase::kOther) {
      words.push_back(absl::StrCat(several ? Percent(part.share) + " " : "", TitleOf(part.phase)));
    }
    if (rows.empty() && !line.thread.empty()) words.push_back(Printable(line.thread));
    if (rows.empty() && !line.ranks.empty()) {
      words.push_back(Shortened("on " + FormatRanks(line.ranks), kMostRankListWidth));
    }
    if (part.state != RowOf(TimeUse::kCompute).doing) words.push_back(Printable(part.state));
    // The line itself shows what it calls.
    if (part.inside && !absl::StrContains(line.location.source, part.inside->function + "(")) {
      words.push_back("inside " + InLibrary(*part.inside));
    }
    if (!words.empty()) rows.push_back(absl::StrJoin(words, ", "));
  }
  return rows;
}

std::string ComparisonHeadline(const Comparison& comparison) {
  const bool grown = !comparison.phases.empty() || !comparison.lines.empty();
  const char* rest = grown ? ". These have grown" : ". No phase and no line has grown";
  if (!comparison.step) {
    return absl::StrCat("Steps were not counted in both recordings, so only shares of the time are compared", rest);
  }
  const auto [before, now] = *comparison.step;
  const double change = now / before - 1;
  return absl::StrCat("A step takes ", InSeconds(now), ", and took ", InSeconds(before), " in the baseline",
                      std::abs(change) < kLeastChange
                          ? ""
                          : absl::StrCat(": ", Percent(std::abs(change)), change > 0 ? " longer" : " less"),
                      rest);
}

std::pair<std::string, std::string> GrowthInWords(const Growth& growth, const Comparison& comparison) {
  const auto amount = comparison.step ? InSeconds : Percent;
  return {"+" + amount(growth.now - growth.before),
          growth.before > 0 ? absl::StrCat("from ", amount(growth.before), " to ", amount(growth.now))
                            : "not seen in the baseline"};
}

std::string PaceHeadline(const Report& report) {
  return std::ranges::any_of(report.gaps, &Gap::could_hide_finding)
             ? "No cause of slowness was found, but one could be hidden"
             : "No straggler and no known waste costs the job a tenth of its time";
}

}  // namespace torchbpf
