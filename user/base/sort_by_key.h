#pragma once

#include <algorithm>
#include <type_traits>
#include <utility>
#include <vector>

namespace torchbpf {

// A stable sort that takes each key once. With a projection, each comparison would follow pointers across a large job.
template <typename T, typename KeyOf>
void SortByKey(std::vector<T>& items, KeyOf key_of) {
  using Keyed = std::pair<std::invoke_result_t<KeyOf, const T&>, T>;
  std::vector<Keyed> keyed;
  keyed.reserve(items.size());
  for (T& item : items) {
    auto key = key_of(item);
    keyed.emplace_back(std::move(key), std::move(item));
  }
  std::ranges::stable_sort(keyed, {}, &Keyed::first);
  for (size_t i = 0; i < items.size(); ++i) items[i] = std::move(keyed[i].second);
}

}  // namespace torchbpf
