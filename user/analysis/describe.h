// Puts threads and causes into words.
#pragma once

#include "analysis/cause.h"
#include "analysis/job.h"

namespace torchbpf {

class Describer {
 public:
  explicit Describer(const Job& job) : job_(job) {}

  Entry DescribeThread(int index);
  Finding DescribeCause(const Cause& cause);

 private:
  struct Needs {
    SharedList<Party> parties;
    std::string text;
  };

  const Job& job_;
  absl::flat_hash_map<int, Needs> needs_;  // By resource, as thousands of ranks may wait for thousands of others.
};

// The innermost frame in the user's own code, or else the innermost that has a name.
std::optional<Frame> LocationOf(const Stack& stack);

}  // namespace torchbpf
