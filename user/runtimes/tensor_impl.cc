#include "runtimes/tensor_impl.h"

namespace torchbpf {
namespace {

constexpr size_t kSizesInline = 5;

// An optional device follows the dtype in its word. c10::optional has its flag before the value, and std::optional
// after.
bool NamesADevice(uint64_t word) {
  return static_cast<uint8_t>(word >> 16) == 1 || static_cast<uint8_t>(word >> 32) == 1;
}

}  // namespace

// A TensorImpl holds the number of dimensions, five sizes, five strides, a storage offset, the element count and the
// dtype, in that order. The place where the sizes multiply to the count is the right one.
std::optional<TensorImpl> ParseTensorImpl(std::span<const uint64_t> words) {
  constexpr size_t kCount = 2 * kSizesInline + 2;
  for (size_t start = 10; start >= 5 && start + kCount + 1 < words.size(); --start) {
    if (words[start] > kSizesInline) continue;
    const std::span<const uint64_t> sizes = words.subspan(start + 1, words[start]);
    uint64_t product = 1;
    for (const uint64_t size : sizes) product *= size;
    const auto dtype = static_cast<uint16_t>(words[start + kCount + 1]);
    // An empty tensor has a stride, and that keeps a run of zeros from passing for one.
    const bool strided = sizes.empty() || words[start + kSizesInline + sizes.size()] != 0 || product != 0;
    if (product != words[start + kCount] || product >> 48 != 0 || dtype > 64 || !strided) continue;
    if (NamesADevice(words[start + kCount + 1])) {
      return TensorImpl{{sizes.begin(), sizes.end()}, static_cast<int64_t>(product), dtype};
    }
  }
  return std::nullopt;
}

}  // namespace torchbpf
