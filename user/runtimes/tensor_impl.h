// The header of one of PyTorch's tensors. Its fields are found by their shape, as their offsets differ in every
// version.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace torchbpf {

inline constexpr size_t kTensorImplWords = 24;

struct TensorImpl {
  std::vector<int64_t> sizes;
  int64_t count = 0;
  uint16_t dtype = 0;
};

// From its first words. Nothing for one of more than five dimensions, which keeps its sizes elsewhere.
std::optional<TensorImpl> ParseTensorImpl(std::span<const uint64_t> words);

}  // namespace torchbpf
