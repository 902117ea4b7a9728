#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"

namespace torchbpf {

// A map from pids, tids or ranks. It keeps neighbouring ids side by side, so that a pass over a large job reads memory
// in order, where a hash table would miss the cache for each rank. It iterates in the order of insertion, and a new id
// may move the values.
template <typename T>
class IdMap {
 public:
  T& operator[](int id) {
    const auto [block, is_new] = blocks_.try_emplace(id >> kBlockBits, places_.size());
    if (is_new) places_.resize(places_.size() + kLastInBlock + 1);
    uint32_t& place = places_[block->second + (id & kLastInBlock)];
    if (place == 0) {
      entries_.emplace_back().first = id;
      place = entries_.size();
    }
    return entries_[place - 1].second;
  }

  // Null if there is none.
  const T* Find(int id) const {
    const auto block = blocks_.find(id >> kBlockBits);
    const uint32_t place = block != blocks_.end() ? places_[block->second + (id & kLastInBlock)] : 0;
    return place != 0 ? &entries_[place - 1].second : nullptr;
  }
  bool Has(int id) const { return Find(id) != nullptr; }
  // An empty value if there is none.
  const T& Get(int id) const {
    static const T kNone{};
    const T* found = Find(id);
    return found != nullptr ? *found : kNone;
  }

  auto begin() { return entries_.begin(); }
  auto end() { return entries_.end(); }

 private:
  static constexpr int kBlockBits = 6;
  static constexpr int kLastInBlock = (1 << kBlockBits) - 1;

  absl::flat_hash_map<int, uint32_t> blocks_;  // Where each block of ids begins in `places_`.
  std::vector<uint32_t> places_;               // In `entries_`, from 1.
  std::vector<std::pair<int, T>> entries_;
};

}  // namespace torchbpf
