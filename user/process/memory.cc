#include "process/memory.h"

#include <sys/uio.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

namespace torchbpf {
namespace {

constexpr size_t kMaxCachedPages = 2048;

size_t LeftInPage(Address address) { return ProcessMemory::kPageSize - address % ProcessMemory::kPageSize; }

}  // namespace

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

bool ProcessMemory::ReadDirectly(Address address, void* into, size_t size) {
  const iovec local{into, size};
  const iovec remote{reinterpret_cast<void*>(address), size};  // NOLINT(performance-no-int-to-ptr)
  const ssize_t read = process_vm_readv(tid_, &local, 1, &remote, 1, 0);
  if (read < 0 && errno == EPERM) denied_ = true;
  return read == static_cast<ssize_t>(size);
}

bool ProcessMemory::ReadBytes(Address address, void* into, size_t size) {
  if (address < kPageSize || address >= (1ULL << 56)) return false;
  if (size > 2 * kPageSize) return ReadDirectly(address, into, size);
  if (pages_.size() > kMaxCachedPages) pages_.clear();
  for (size_t done = 0; done < size;) {
    const Address at = address + done;
    const Address start = at - at % kPageSize;
    const auto [slot, is_new] = pages_.try_emplace(start);
    if (is_new) {
      slot->second = std::make_unique_for_overwrite<Page>();
      if (!ReadDirectly(start, slot->second->data(), kPageSize)) slot->second.reset();
    }
    if (!slot->second) return false;
    const size_t step = std::min(size - done, LeftInPage(at));
    std::memcpy(static_cast<char*>(into) + done, slot->second->data() + (at - start), step);
    done += step;
  }
  return true;
}

}  // namespace torchbpf
