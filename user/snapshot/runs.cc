#include "snapshot/runs.h"

#include <algorithm>
#include <bit>

#include "absl/container/flat_hash_map.h"

namespace torchbpf {
namespace {

constexpr size_t kLookahead = 24;
constexpr size_t kFewestSteps = 3;
// In bits of the steps, of which a character holds a good three.
constexpr int kCostOfAStep = 6;
constexpr int kCostOfNewDistance = 24;

uint64_t Earlier(const std::vector<uint64_t>& numbers, size_t index, size_t distance) {
  return index >= distance ? numbers[index - distance] : 0;
}

int64_t StepAt(const std::vector<uint64_t>& numbers, size_t index, size_t distance) {
  return static_cast<int64_t>(numbers[index] - Earlier(numbers, index, distance));
}

int CostOfNext(const std::vector<uint64_t>& numbers, size_t first, size_t distance) {
  int cost = 0;
  for (size_t index = first; index < std::min(first + kLookahead, numbers.size()); ++index) {
    const int64_t step = StepAt(numbers, index, distance);
    if (index > first && step == StepAt(numbers, index - 1, distance)) continue;
    cost += kCostOfAStep + static_cast<int>(std::bit_width(static_cast<uint64_t>(step < 0 ? ~step : step)));
  }
  return cost;
}

// For each place, how far back the same key last came. 1 if it has not.
template <typename KeyAt>
std::vector<size_t> DistancesToEqual(size_t count, KeyAt key_at) {
  std::vector<size_t> distances(count);
  absl::flat_hash_map<decltype(key_at(0)), size_t> last;
  for (size_t index = 0; index < count; ++index) {
    const auto [slot, is_new] = last.try_emplace(key_at(index), index);
    distances[index] = is_new ? 1 : index - std::exchange(slot->second, index);
  }
  return distances;
}

}  // namespace

void WriteRuns(const std::vector<uint64_t>& numbers, JsonWriter& json) {
  const size_t size = numbers.size();
  const std::vector<size_t> to_number = DistancesToEqual(size, [&](size_t index) { return numbers[index]; });
  const std::vector<size_t> to_step = DistancesToEqual(size, [&](size_t index) { return StepAt(numbers, index, 1); });
  json.StartList();
  size_t distance = 1;
  for (size_t first = 0; first < size;) {
    const size_t before = distance;
    int least = CostOfNext(numbers, first, distance) - kCostOfNewDistance;
    // A snapshot has two inspections, and an incident four.
    for (const size_t other : {size_t{1}, to_number[first], to_step[first], size / 2, size / 4}) {
      const int cost = other > 0 && other <= first ? CostOfNext(numbers, first, other) : least;
      if (cost < least) std::tie(least, distance) = std::pair(cost, other);
    }
    const int64_t step = StepAt(numbers, first, distance);
    size_t count = 1;
    while (first + count < size && StepAt(numbers, first + count, distance) == step) ++count;
    if (distance == before && count < kFewestSteps) {
      json.Signed(step);
      ++first;
      continue;
    }
    json.StartList();
    json.Signed(step);
    json.Unsigned(count);
    if (distance != before) json.Unsigned(distance);
    json.EndList();
    first += count;
  }
  json.EndList();
}

std::optional<std::vector<uint64_t>> ReadRuns(const rapidjson::Value& runs, size_t count) {
  if (!runs.IsArray()) return std::nullopt;
  std::vector<uint64_t> numbers(count);
  size_t index = 0;
  size_t distance = 1;
  for (const rapidjson::Value& run : runs.GetArray()) {
    const unsigned parts = run.IsArray() ? run.Size() : 0;
    const rapidjson::Value& step = parts >= 2 ? run[0] : run;
    if (!step.IsInt64() || (parts >= 2 && !run[1].IsUint()) || (parts >= 3 && !run[2].IsUint())) return std::nullopt;
    const size_t end = index + (parts >= 2 ? run[1].GetUint() : 1);
    if (parts >= 3) distance = run[2].GetUint();
    if (end > count || distance == 0) return std::nullopt;
    for (; index < end; ++index) numbers[index] = Earlier(numbers, index, distance) + step.GetInt64();
  }
  return index == count ? std::optional(std::move(numbers)) : std::nullopt;
}

}  // namespace torchbpf
