// Joins TCP connections by their two ends.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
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
    // Both ends of a connection have one entry, under the lesser address first.
    absl::flat_hash_map<std::pair<absl::string_view, absl::string_view>, size_t> known;
    size_t count = 0;
    for (const Snapshot& snapshot : snapshots) count += snapshot.inspections.back().connections.size();
    known.reserve(count / 2);
    far_ends_.reserve(count);
    for (int index = 0; index < std::ssize(snapshots); ++index) {
      const std::vector<Connection>& connections = snapshots[index].inspections.back().connections;
      firsts_.emplace_back(connections.data(), far_ends_.size());
      for (const Connection& end : connections) {
        const auto [slot, is_new] = known.try_emplace(std::minmax(end.local, end.remote), holders_.size());
        if (is_new) holders_.resize(holders_.size() + 2);
        holders_[slot->second + (end.local < end.remote ? 1 : 0)].push_back({index, &end});
        far_ends_.push_back(slot->second + (end.remote < end.local ? 1 : 0));
      }
    }
  }

  // One for each process that holds it, as a fork shares a socket. `near` is an element of that snapshot's list.
  std::span<const End> FarEndsOf(size_t snapshot, const Connection& near) const {
    const auto [connections, first] = firsts_[snapshot];
    return holders_[far_ends_[first + (&near - connections)]];
  }

 private:
  std::vector<absl::InlinedVector<End, 1>> holders_;          // Of each end.
  std::vector<size_t> far_ends_;                              // For each connection, a place in `holders_`.
  std::vector<std::pair<const Connection*, size_t>> firsts_;  // By snapshot: its list, and where it is in `far_ends_`.
};

// Whether `far` has received what `near` had not sent yet. If so, `near` has moved on since its snapshot. This takes no
// clock.
inline bool IsStale(const Connection& near, const Connection& far) { return far.received > near.sent; }

}  // namespace torchbpf
