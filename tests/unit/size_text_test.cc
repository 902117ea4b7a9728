#include "base/size_text.h"

#include <gtest/gtest.h>

namespace torchbpf {
namespace {

TEST(Sizes, AreReadAsPeopleTypeThem) {
  for (const char* text :
       {"1.5G", "1.5GB", " 1.5 GiB ", "1.5gi", "1536M", "1536 megabytes", "1610612736", "1610612736B"}) {
    EXPECT_EQ(ParseSize(text).value_or(0), uint64_t{3} << 29) << text;
  }
}

TEST(Sizes, ThatAreAmbiguousOrOfNoUseAreRefused) {
  for (const char* text :
       {"512", "", "0", "0G", "-1G", "G", "1,5G", "1.2.3G", "1e9", "512B", "9999PB", "1G2M", "nan"}) {
    EXPECT_FALSE(ParseSize(text).ok()) << text;
  }
}

}  // namespace
}  // namespace torchbpf
