#pragma once

#include <vector>

#include "absl/container/flat_hash_map.h"
#include "base/id_map.h"
#include "torchbpf/snapshot.h"

namespace torchbpf {

// Finds the record of a rank. The list must outlive it.
class RankIndex {
 public:
  explicit RankIndex(const std::vector<Rank>& ranks) {
    for (const Rank& rank : ranks) jobs_[rank.job.name()][rank.rank] = &rank;
  }

  // Null if it has none.
  const Rank* Find(const StoreId& job, int rank) const {
    const auto found = jobs_.find(job.name());
    return found != jobs_.end() ? found->second.Get(rank) : nullptr;
  }
  // 0 if it has none.
  int PidOf(const StoreId& job, int rank) const {
    const Rank* found = Find(job, rank);
    return found != nullptr ? found->pid : 0;
  }

 private:
  absl::flat_hash_map<absl::string_view, IdMap<const Rank*>> jobs_;
};

}  // namespace torchbpf
