// The rows of a report on a job's pace, which the text and the page share. All their text is printable.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "report/rows.h"

namespace torchbpf {

inline constexpr std::array kPhaseTitles = {"input", "forward",   "backward",   "optimizer", "collectives",
                                            "GPU",   "compiling", "checkpoint", "other"};
static_assert(kPhaseTitles.size() == kPhases);

inline const char* TitleOf(Phase phase) { return kPhaseTitles.at(static_cast<size_t>(phase)); }

inline constexpr double kLeastLineShown = 0.02;
inline constexpr double kLeastOtherLineShown = 0.05;
inline constexpr const char* kLinesTitle = "The lines that take the most time";
inline constexpr const char* kOtherLinesTitle = "Meanwhile in other threads, as a share of one CPU";

struct ChainRow {
  Row row;
  std::string label;
  std::string what;  // Such as "waiting in all_reduce".
};

// From those that wait to the culprits.
std::vector<ChainRow> ChainOf(const Finding& finding);

// The titles, and a row for each set of like ranks. Past `most_rows`, those that wait longest are left out.
std::vector<std::vector<std::string>> PaceTable(const Pace& pace, size_t most_rows);

// Such as "A step takes 120 ms (8.3 a second)".
std::string StepHeadline(const Pace& pace);

// The first few that are worth reading.
std::span<const CostlyLine> LinesShown(const std::vector<CostlyLine>& lines, double least_share, bool all);

// What the line's time goes to. There is a row for each phase that takes much of it.
std::vector<std::string> DetailsOf(const CostlyLine& line);

std::string ComparisonHeadline(const Comparison& comparison);

// Such as "+41 ms" and "from 2.1 ms to 43 ms".
std::pair<std::string, std::string> GrowthInWords(const Growth& growth, const Comparison& comparison);

// For a report that has no finding. It has no full stop.
std::string PaceHeadline(const Report& report);

}  // namespace torchbpf
