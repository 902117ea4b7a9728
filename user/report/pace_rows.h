// The rows of a report on a job's pace, which the text and the page share. All their text is printable.
#pragma once

#include <string>
#include <vector>

#include "report/rows.h"

namespace torchbpf {

inline constexpr std::array kColumnTitles = {"working", "GPU", "collectives", "input", "gc", "other waits", "no CPU"};

struct ChainRow {
  Row row;
  std::string label;
  std::string what;  // Such as "72% waiting in all_reduce".
};

// From those that wait to the culprits.
std::vector<ChainRow> ChainOf(const Finding& finding);

// The titles, and a row for each set of like ranks. Past `most_rows`, those that wait longest are left out.
std::vector<std::vector<std::string>> PaceTable(const Pace& pace, size_t most_rows);

// For a report that has no finding. It has no full stop.
std::string PaceHeadline(const Report& report);

}  // namespace torchbpf
