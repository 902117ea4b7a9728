#include <gmock/gmock.h>

#include "runtimes/gloo/works.h"

namespace torchbpf::gloo {
namespace {

// Both are the TensorImpl of `torch.zeros(4, 8)`, with its pointers shortened.
TEST(GlooTensor, IsReadInEitherLayout) {
  const std::vector<uint64_t> torch_2_1 = {
      0x7f00, 1, 1, 0x5600, 0, 0, 0x5610, 0x5620,          0x7f10,       2, 4, 8, 0, 0, 0,
      8,      1, 0, 0,      0, 0, 32,     0x141ff00010006, 0x25000008001};
  // The last two words are no part of it, but the header of malloc's next chunk. They could pass for a count and a
  // dtype.
  const std::vector<uint64_t> torch_2_16 = {
      0x7f00, 0x8000000100000001, 0x4000,       0, 0,   0x4010, 0x7f10, 2, 4, 8, 0, 0, 0, 8, 1, 0, 0, 0, 0,
      32,     0x14101ff000006,    0x9400010001, 1, 0x31};
  for (const std::vector<uint64_t>& words : {torch_2_1, torch_2_16}) {
    const Operation operation = DescribeWork("AsyncAllreduceWork", words);
    EXPECT_EQ(operation.count, 32);
    EXPECT_EQ(operation.dtype, "float32");
  }
}

}  // namespace
}  // namespace torchbpf::gloo
