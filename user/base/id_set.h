#pragma once

#include <cstdint>

#include "absl/container/flat_hash_map.h"

namespace torchbpf {

// A set of pids, tids, ranks or indices. Neighbours share a word, so that those of a large job stay in the cache.
class IdSet {
 public:
  IdSet() = default;
  template <typename Ids>
  explicit IdSet(const Ids& ids) {
    for (const int id : ids) Add(id);
  }

  // Returns whether it is new.
  bool Add(int id) {
    uint64_t& word = words_[id >> kWordBits];
    if ((word & BitOf(id)) != 0) return false;
    word |= BitOf(id);
    ++size_;
    return true;
  }
  bool Has(int id) const {
    const auto word = words_.find(id >> kWordBits);
    return word != words_.end() && (word->second & BitOf(id)) != 0;
  }
  size_t size() const { return size_; }

 private:
  static constexpr int kWordBits = 6;

  static uint64_t BitOf(int id) { return uint64_t{1} << (id & ((1 << kWordBits) - 1)); }

  absl::flat_hash_map<int, uint64_t> words_;
  size_t size_ = 0;
};

}  // namespace torchbpf
