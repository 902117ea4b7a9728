#include "target/memory.h"

#include <algorithm>
#include <cstring>

namespace torchbpf {

std::vector<uint64_t> Memory::Words(Address address, size_t count) {
  std::vector<uint64_t> words(count);
  size_t done = 0;
  while (done < count) {
    const Address next = address + 8 * done;
    const size_t step = std::min(count - done, std::max<size_t>(LeftInPage(next) / 8, 1));
    if (!ReadBytes(next, &words[done], 8 * step)) break;
    done += step;
  }
  words.resize(done);
  return words;
}

std::optional<std::string> Memory::CString(Address address, size_t limit) {
  std::string text;
  while (text.size() < limit) {
    std::array<char, 64> chunk{};
    const size_t size = std::min(chunk.size(), LeftInPage(address + text.size()));
    if (!ReadBytes(address + text.size(), chunk.data(), size)) break;
    const size_t length = strnlen(chunk.data(), size);
    text.append(chunk.data(), length);
    if (length < size) return text;
  }
  return std::nullopt;
}

bool MemoryThen::ReadBytes(Address address, void* into, size_t size) {
  if (const auto word = words_.find(address); word != words_.end() && size <= sizeof(uint64_t)) {
    std::memcpy(into, &word->second, size);
  } else if (size > 0 && size <= stack_.size() && address - stack_address_ <= stack_.size() - size) {
    std::memcpy(into, stack_.data() + (address - stack_address_), size);
  } else {
    return now_.ReadBytes(address, into, size);
  }
  return true;
}

bool LimitedMemory::ReadBytes(Address address, void* into, size_t size) {
  constexpr size_t kCostOfARead = 32;
  left_ -= std::min(left_, size + kCostOfARead);
  return left_ > 0 && memory_.ReadBytes(address, into, size);
}

}  // namespace torchbpf
