// Reading another process's memory. Any read may fail, and any value may be garbage.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"

namespace torchbpf {

using Address = uint64_t;  // In the target's address space.

inline bool LooksLikePointer(uint64_t value) { return value >= 0x10000 && value < (1ULL << 47) && value % 8 == 0; }

class Memory {
 public:
  virtual ~Memory() = default;

  virtual bool ReadBytes(Address address, void* into, size_t size) = 0;

  // Makes the following reads see the target as it is now.
  virtual void Refresh() {}

  template <typename T>
  std::optional<T> Read(Address address) {
    T value;
    if (!ReadBytes(address, &value, sizeof value)) return std::nullopt;
    return value;
  }

  // For pointer walks, where null and unreadable both end the walk: 0 for either.
  Address Follow(Address object, int64_t offset = 0) {
    return object == 0 ? 0 : Read<Address>(object + offset).value_or(0);
  }

  // Up to `count` words; fewer if memory ends.
  std::vector<uint64_t> Words(Address address, size_t count);

  // Nothing if there is no terminator within `limit` bytes.
  std::optional<std::string> CString(Address address, size_t limit);
};

// Uses process_vm_readv, which neither stops the target nor reaches into device memory. Small reads share pages.
class ProcessMemory : public Memory {
 public:
  static constexpr size_t kPageSize = 4096;

  explicit ProcessMemory(int tid) : tid_(tid) {}

  bool ReadBytes(Address address, void* into, size_t size) override;
  void Refresh() override { pages_.clear(); }

  // Whether the kernel refuses us this process altogether.
  bool denied() const { return denied_; }

 private:
  using Page = std::array<char, kPageSize>;
  bool ReadDirectly(Address address, void* into, size_t size);

  int tid_;
  bool denied_ = false;
  absl::flat_hash_map<Address, std::unique_ptr<Page>> pages_;  // Null where unreadable.
};

}  // namespace torchbpf
