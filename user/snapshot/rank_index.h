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
    for (const Rank& rank : ranks) jobs_[rank.job.name()][rank.rank] = {&rank, rank.pid};
  }

  // Null if it has none.
  const Rank* Find(const StoreId& job, int rank) const { return Get(job, rank).record; }
  // 0 if it has none.
  int PidOf(const StoreId& job, int rank) const { return Get(job, rank).pid; }

 private:
  struct Known {
    const Rank* record = nullptr;
    int pid = 0;  // Most lookups want no more, and then need not fetch the record.
  };

  Known Get(const StoreId& job, int rank) const {
    const auto found = jobs_.find(job.name());
    return found != jobs_.end() ? found->second.Get(rank) : Known();
  }

  absl::flat_hash_map<absl::string_view, IdMap<Known>> jobs_;
};

}  // namespace torchbpf
