// Reading another process's memory. Any read may fail, and any value may be garbage.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "torchbpf/arch.h"

namespace torchbpf {

using Address = uint64_t;  // In the target's address space.

inline bool LooksLikePointer(uint64_t value) {
  return value >= 0x10000 && value < (1ULL << USER_ADDRESS_BITS) && value % 8 == 0;
}

inline size_t LeftInPage(Address address) { return MEMORY_PAGE_SIZE - address % MEMORY_PAGE_SIZE; }

// What it would take to bring in a page that the process does not have at hand.
enum class Backing {
  kLocal,
  kRemoteCode,  // A library on a file system that may never answer. It is read with a time limit.
  kUnknown,     // Any other file there, or a mapping that we do not know of. It is not read.
};
using BackingOf = std::function<Backing(Address)>;

class Memory {
 public:
  virtual ~Memory() = default;

  virtual bool ReadBytes(Address address, void* into, size_t size) = 0;

  // Makes the following reads see the target as it is now.
  virtual void Refresh() {}

  // Whether the kernel has refused us this process altogether.
  virtual bool denied() const { return false; }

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

// The process's memory, with what the kernel copied at one moment laid over it: a stack, and single words.
class MemoryThen : public Memory {
 public:
  MemoryThen(Memory& now, Address stack_address, std::span<const char> stack)
      : now_(now), stack_address_(stack_address), stack_(stack) {}

  void Set(Address address, uint64_t word) { words_[address] = word; }
  bool ReadBytes(Address address, void* into, size_t size) override;

 private:
  Memory& now_;
  Address stack_address_;
  std::span<const char> stack_;
  absl::flat_hash_map<Address, uint64_t> words_;
};

// The same memory, until so much has been read. That bounds the time of a walk over objects that a process has made to
// keep us busy.
class LimitedMemory : public Memory {
 public:
  LimitedMemory(Memory& memory, size_t limit) : memory_(memory), left_(limit) {}

  bool ReadBytes(Address address, void* into, size_t size) override;
  void Refresh() override { memory_.Refresh(); }

 private:
  Memory& memory_;
  size_t left_;
};

}  // namespace torchbpf
