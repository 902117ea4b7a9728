#pragma once

#include <algorithm>
#include <memory>
#include <span>
#include <type_traits>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "snapshot/field_reader.h"
#include "snapshot/pool.h"

namespace torchbpf {

// What the lists of one file are made of. Their elements are given as places in it, and are a T or an Interned<T>.
template <typename T, typename Element>
class ListTable {
 public:
  using List = std::shared_ptr<const std::vector<Element>>;

  explicit ListTable(std::vector<T> all = {}) : elements_(std::move(all)) {
    for (const T& element : elements_) hashes_.push_back(absl::Hash<Contents<T>>()({element}));
  }

  const T& At(uint64_t place) const {
    if (place >= elements_.size()) Require(false, "it names one that is not there");
    return elements_[place];
  }

  // The list is made only if no snapshot has it yet.
  const List& ListOf(std::span<const uint64_t> places) {
    List& list = known_[Places(places.begin(), places.end())];
    if (list) return list;
    size_t hash = 0;
    for (const uint64_t place : places) hash = absl::HashOf(hash, hashes_[&At(place) - elements_.data()]);
    const auto is_wanted = [&](const std::vector<Element>& other) {
      return std::ranges::equal(other, places,
                                [&](const Element& one, uint64_t place) { return Holds(one, At(place)); });
    };
    return list = Pool<std::vector<Element>>::Get(hash, is_wanted, [&] {
             std::vector<Element> made(places.size());
             for (size_t i = 0; i < places.size(); ++i) made[i] = ElementAt(places[i]);
             return made;
           });
  }

 private:
  using Places = absl::InlinedVector<uint64_t, Values::kChunkSize>;

  static bool Holds(const T& element, const T& value) { return element == value; }
  static bool Holds(const Interned<T>& element, const T& value) { return *element == value; }

  const Element& ElementAt(uint64_t place) {
    if constexpr (std::is_same_v<Element, T>) {
      return elements_[place];
    } else {
      interned_.resize(elements_.size());
      return interned_[place] ? interned_[place] : interned_[place] = Pool<T>::Share(elements_[place]);
    }
  }

  std::vector<Interned<T>> interned_;
  std::vector<T> elements_;
  std::vector<size_t> hashes_;
  absl::flat_hash_map<Places, List> known_;
};

template <typename T>
using TableFor = ListTable<T, std::conditional_t<std::is_same_v<T, Frame>, Frame, Interned<T>>>;

}  // namespace torchbpf
