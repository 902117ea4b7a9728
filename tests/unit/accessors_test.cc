// Arm's decoder, which every build has.
#include "target/accessors.h"

#include <gmock/gmock.h>

namespace torchbpf {
namespace {

Accesses OfArmCode(const std::vector<uint32_t>& code, size_t bytes) {
  return Aarch64Accesses({reinterpret_cast<const char*>(code.data()), sizeof(uint32_t) * code.size()}, bytes);
}

TEST(ArmAccessors, AnOffsetIsPutTogetherFromItsParts) {
  const std::vector<uint32_t> code = {
      0xaa0003f6,  // mov x22, x0
      0x04e0e3e5,  // cntd x5, which is newer than Capstone 4
      0x914412d6,  // add x22, x22, #0x104, lsl #12
      0xb4000016,  // cbz x22, .
      0xb944bac0,  // ldr w0, [x22, #1208]
      0xd2920005,  // mov x5, #0x9000
      0x38656800,  // ldrb w0, [x0, x5]
  };
  EXPECT_THAT(OfArmCode(code, 4).loads, testing::ElementsAre(0x104000 + 1208));
  EXPECT_THAT(OfArmCode(code, 1).loads, testing::ElementsAre(0x9000));
  EXPECT_THAT(OfArmCode(code, 8).loads, testing::IsEmpty());
}

TEST(ArmAccessors, GlobalsLocalsAndThreadLocalsAreNoFields) {
  const std::vector<uint32_t> code = {
      0x90000001,  // adrp x1, .
      0x911e4021,  // add x1, x1, #0x790
      0xb941a022,  // ldr w2, [x1, #416]
      0xb9401be3,  // ldr w3, [sp, #24]
      0xd53bd044,  // mrs x4, tpidr_el0
      0xb8616883,  // ldr w3, [x4, x1]
  };
  EXPECT_THAT(OfArmCode(code, 4).loads, testing::IsEmpty());
}

TEST(ArmAccessors, AStoredConstantIsPutTogetherFromItsHalves) {
  const std::vector<uint32_t> code = {
      0x5290d402,  // mov w2, #0x86a0
      0x72a00022,  // movk w2, #1, lsl #16
      0xb90002e2,  // str w2, [x23]
  };
  EXPECT_THAT(OfArmCode(code, 4).constants, testing::ElementsAre(100000));
}

}  // namespace
}  // namespace torchbpf
