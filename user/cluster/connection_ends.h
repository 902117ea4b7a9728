// Joins TCP connections by their two ends.
#pragma once

#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "torchbpf/snapshot.h"

namespace torchbpf {

class ConnectionEnds {
 public:
  struct End {
    int snapshot = 0;
    const Connection* connection = nullptr;
  };

  // Goes by the last inspection of each, whose connections must outlive this.
  explicit ConnectionEnds(const std::vector<Snapshot>& snapshots) {
    for (int index = 0; index < std::ssize(snapshots); ++index) {
      for (const Connection& end : snapshots[index].inspections.back().connections) {
        by_ends_[{end.local, end.remote}].push_back({index, &end});
      }
    }
  }

  // One for each process that holds it, as a fork shares a socket.
  const std::vector<End>& FarEndsOf(const Connection& near) const {
    const auto found = by_ends_.find({near.remote, near.local});
    return found != by_ends_.end() ? found->second : none_;
  }

 private:
  absl::flat_hash_map<std::pair<absl::string_view, absl::string_view>, std::vector<End>> by_ends_;
  std::vector<End> none_;
};

// Whether `far` has received what `near` had not sent yet. If so, `near` has moved on since its snapshot. This takes no
// clock.
inline bool IsStale(const Connection& near, const Connection& far) { return far.received > near.sent; }

}  // namespace torchbpf
