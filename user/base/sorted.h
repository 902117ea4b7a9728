#pragma once

#include <algorithm>
#include <optional>
#include <vector>

namespace torchbpf {

// The last value in (after, until].
template <typename T>
std::optional<T> LastBetween(const std::vector<T>& sorted, T after, T until) {
  const auto next = std::ranges::upper_bound(sorted, until);
  return next != sorted.begin() && next[-1] > after ? std::optional(next[-1]) : std::nullopt;
}

// The map must not be empty.
template <typename Map>
const typename Map::key_type& KeyOfLargest(const Map& map) {
  return std::ranges::max_element(map, {}, &Map::value_type::second)->first;
}

}  // namespace torchbpf
