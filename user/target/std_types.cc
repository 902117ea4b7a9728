#include "target/std_types.h"

#include <algorithm>

namespace torchbpf {
namespace {

constexpr size_t kMaxStringSize = 4096;

struct DequePosition {
  Address current;
  Address first;
  Address last;
  Address block;  // Its entry in the deque's table of blocks.
};
struct Deque {
  Address table;
  uint64_t table_size;
  DequePosition start;
  DequePosition finish;
};

}  // namespace

std::optional<StdString> ReadStdString(Memory& memory, Address address) {
  const Address data = memory.Follow(address);
  const std::string text = LooksLikePointer(data) ? memory.CString(data, kMaxStringSize).value_or("") : "";
  if (text.empty() || std::ranges::any_of(text, [](char c) { return static_cast<uint8_t>(c) < ' '; })) {
    return std::nullopt;
  }
  if (memory.Follow(address, 8) == text.size()) return StdString{text, address + 32};
  if (memory.Follow(data, -24) == text.size()) return StdString{text, address + 8};
  return std::nullopt;
}

std::optional<std::vector<uint64_t>> ReadStdVector(Memory& memory, Address address, size_t limit) {
  const auto bounds = memory.Read<std::array<Address, 3>>(address);
  if (!bounds) return std::nullopt;
  const auto [begin, end, capacity] = *bounds;
  if ((begin != 0 && !LooksLikePointer(begin)) || end < begin || capacity < end || (end - begin) % 8 != 0 ||
      (end - begin) / 8 > limit) {
    return std::nullopt;
  }
  std::vector<uint64_t> words = memory.Words(begin, (end - begin) / 8);
  if (words.size() != (end - begin) / 8) return std::nullopt;
  return words;
}

std::optional<std::vector<uint64_t>> ReadStdDeque(Memory& memory, Address address, size_t limit) {
  const std::optional<Deque> deque = memory.Read<Deque>(address);
  if (!deque || !LooksLikePointer(deque->start.first) || memory.Follow(deque->start.block) != deque->start.first) {
    return std::nullopt;
  }
  const uint64_t block_size = deque->start.last - deque->start.first;
  std::vector<uint64_t> words;
  for (DequePosition at = deque->start; at.current != deque->finish.current;) {
    const std::optional<uint64_t> word = memory.Read<uint64_t>(at.current);
    if (!word || words.size() == limit) return std::nullopt;
    words.push_back(*word);
    if ((at.current += 8) != at.last) continue;
    at.current = memory.Follow(at.block += 8);
    at.last = at.current + block_size;
  }
  return words;
}

}  // namespace torchbpf
