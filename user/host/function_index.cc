#include "host/function_index.h"

#include <algorithm>
#include <bit>
#include <numeric>

namespace torchbpf {
namespace {

constexpr int kBucketBits = 10;
constexpr size_t kBuckets = size_t{1} << kBucketBits;

}  // namespace

FunctionIndex::FunctionIndex(const std::vector<Function>& functions)
    : functions_(functions.size()), starts_(kBuckets + 1), sorted_(kBuckets) {
  if (functions.empty()) return;
  const auto [lowest, highest] = std::ranges::minmax(functions, {}, &Function::address);
  lowest_ = lowest.address;
  shift_ = std::max(static_cast<int>(std::bit_width(highest.address - lowest_)) - kBucketBits, 0);
  for (const Function& function : functions) ++starts_[BucketOf(function.address) + 1];
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
  std::vector<uint32_t> next = starts_;
  for (const Function& function : functions) functions_[next[BucketOf(function.address)]++] = function;
}

size_t FunctionIndex::BucketOf(uint64_t address) const { return std::min((address - lowest_) >> shift_, kBuckets - 1); }

std::span<const FunctionIndex::Function> FunctionIndex::LastUpTo(uint64_t address) {
  for (size_t above = address < lowest_ ? 0 : BucketOf(address) + 1; above > 0; --above) {
    const auto first = functions_.begin() + starts_[above - 1];
    const auto end = functions_.begin() + starts_[above];
    if (!sorted_[above - 1]) std::ranges::stable_sort(first, end, {}, &Function::address);
    sorted_[above - 1] = true;
    const auto after = std::ranges::upper_bound(first, end, address, {}, &Function::address);
    if (after == first) continue;
    return {std::ranges::lower_bound(first, after, std::prev(after)->address, {}, &Function::address), after};
  }
  return {};
}

}  // namespace torchbpf
