// The functions of one file, by address. A large library has half a million, of which a verdict needs a few dozen. So
// they are only dealt into buckets of addresses, and a bucket is sorted when it is first searched.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace torchbpf {

class FunctionIndex {
 public:
  struct Function {
    uint64_t address;
    uint32_t symbol;
    uint32_t table;
  };

  explicit FunctionIndex(const std::vector<Function>& functions);

  // Those that begin at the highest address up to `address`, in the order in which they were given.
  std::span<const Function> LastUpTo(uint64_t address);

 private:
  size_t BucketOf(uint64_t address) const;

  uint64_t lowest_ = 0;
  int shift_ = 0;
  std::vector<Function> functions_;
  std::vector<uint32_t> starts_;  // Of each bucket, and then the end of the last.
  std::vector<bool> sorted_;
};

}  // namespace torchbpf
