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

}  // namespace torchbpf
