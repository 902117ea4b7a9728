#pragma once

#include <array>
#include <memory>

#include "base/files.h"
#include "target/memory.h"

namespace torchbpf {

// Uses process_vm_readv, which neither stops the target nor reaches into device memory. Small reads share pages.
class ProcessMemory : public Memory {
 public:
  static constexpr size_t kPageSize = MEMORY_PAGE_SIZE;

  explicit ProcessMemory(int tid, BackingOf backing = nullptr) : tid_(tid), backing_(std::move(backing)) {}
  ProcessMemory(const ProcessMemory&) = delete;
  ProcessMemory& operator=(const ProcessMemory&) = delete;
  ~ProcessMemory() override;

  bool ReadBytes(Address address, void* into, size_t size) override;
  void Refresh() override { DropCache(); }

  bool denied() const override { return denied_; }

 private:
  using Page = std::array<char, kPageSize>;
  bool ReadDirectly(Address address, void* into, size_t size);
  bool BringIn(Address page);
  void DropCache();

  int tid_;
  BackingOf backing_;
  UniqueFd page_map_;
  bool denied_ = false;
  absl::flat_hash_map<Address, std::unique_ptr<Page>> pages_;  // Null where unreadable.
};

}  // namespace torchbpf
