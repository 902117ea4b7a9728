// Which threads of a report get a row in full, and which only a line after those.
#pragma once

#include <vector>

#include "torchbpf/finding.h"

namespace torchbpf {

struct Outline {
  std::vector<Entry> in_full;
  std::vector<Entry> in_brief;
};

struct FindingOutline {
  Outline waiters;  // In brief are those that merely look on, such as a launcher or a resource tracker.
  Outline related;  // Without those that only such waiters name.
};

FindingOutline OutlineOf(const Finding& finding);

// In full are the threads that run the user's code, and whoever they wait for. Every main thread is in one of the two.
Outline OutlineOf(const Progress& progress);

// For threads that are part of no finding. In full are those whose waits have to end.
Outline OutlineOfOthers(const std::vector<Entry>& entries);

}  // namespace torchbpf
