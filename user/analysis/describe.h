// Puts threads and causes into words.
#pragma once

#include "analysis/cause.h"
#include "analysis/inspection_index.h"
#include "analysis/settings.h"

namespace torchbpf {

// "a, b and c".
std::string InWords(const std::vector<std::string>& items, absl::string_view conjunction);

class Describer {
 public:
  explicit Describer(const InspectionIndex& job) : job_(job), settings_(job) {}

  Entry DescribeThread(int index);
  Finding DescribeCause(const Cause& cause);

  // The threads that the rows of `shown` name, and those that theirs do, less `shown` itself.
  std::vector<int> NeededBy(std::vector<int> shown) const;

 private:
  struct Needs {
    SharedList<Party> parties;
    SharedString text;
  };

  struct Place {
    SharedFrame location;
    SharedFrame inside;
  };

  const Place& PlaceOf(const Thread& thread);

  const InspectionIndex& job_;
  absl::flat_hash_map<std::pair<Stack, bool>, Place> places_;  // By a stack, and whether its thread waits.
  absl::flat_hash_set<SharedString> states_;                   // The name of each ThreadState, once.
  SettingDifferences settings_;
  absl::flat_hash_map<int, Needs> needs_;  // By resource, as thousands of ranks may wait for thousands of others.
};

}  // namespace torchbpf
