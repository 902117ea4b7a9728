#pragma once

#include <algorithm>
#include <iterator>
#include <utility>
#include <vector>

#include "torchbpf/shared_list.h"

namespace torchbpf {

// A list that never changes, in chunks that it can share with lists which differ from it in only a few places.
template <typename T>
class ChunkedList {
 public:
  static constexpr ptrdiff_t kChunkSize = 16;

  class Iterator {
   public:
    // NOLINTBEGIN(readability-identifier-naming): the standard library's names.
    using value_type = T;
    using difference_type = ptrdiff_t;
    // NOLINTEND(readability-identifier-naming)

    Iterator() = default;
    explicit Iterator(const SharedList<T>* chunk) : chunk_(chunk) {}

    const T& operator*() const { return chunk_->begin()[index_]; }
    Iterator& operator++() {
      if (++index_ == chunk_->size()) *this = Iterator(chunk_ + 1);
      return *this;
    }
    Iterator operator++(int) { return std::exchange(*this, ++Iterator(*this)); }
    bool operator==(const Iterator&) const = default;

   private:
    const SharedList<T>* chunk_ = nullptr;
    size_t index_ = 0;
  };

  ChunkedList() = default;
  ChunkedList(const std::vector<T>& elements)
      : ChunkedList(Build(elements.size(), [&](ptrdiff_t first, ptrdiff_t end) {
          return std::vector<T>(elements.begin() + first, elements.begin() + end);
        })) {}
  ChunkedList(std::initializer_list<T> elements) : ChunkedList(std::vector<T>(elements)) {}

  // `chunk_of(first, end)` gives those elements, perhaps as a list that exists already.
  template <typename Maker>
  static ChunkedList Build(ptrdiff_t size, Maker chunk_of) {
    std::vector<SharedList<T>> chunks;
    chunks.reserve((size + kChunkSize - 1) / kChunkSize);
    for (ptrdiff_t first = 0; first < size; first += kChunkSize) {
      chunks.emplace_back(chunk_of(first, std::min(first + kChunkSize, size)));
    }
    ChunkedList list;
    list.chunks_ = std::move(chunks);
    return list;
  }

  Iterator begin() const { return Iterator(chunks_.begin()); }
  Iterator end() const { return Iterator(chunks_.end()); }
  size_t size() const { return empty() ? 0 : (chunks_.size() - 1) * kChunkSize + chunks_.end()[-1].size(); }
  bool empty() const { return chunks_.empty(); }
  const SharedList<SharedList<T>>& chunks() const { return chunks_; }

 private:
  SharedList<SharedList<T>> chunks_;
};

}  // namespace torchbpf
