// Inputs on which the fuzzer once made a parser fail.
#include <gtest/gtest.h>

#include <filesystem>

#include "../fuzz/targets.h"
#include "base/files.h"

namespace torchbpf {
namespace {

TEST(Finds, EachIsSurvived) {
  int replayed = 0;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(TEST_DATA "/../fuzz/finds")) {
    if (!entry.is_regular_file()) continue;
    SCOPED_TRACE(entry.path());
    EXPECT_NO_THROW(FuzzTargets().at(entry.path().parent_path().filename())(ReadFile(entry.path(), 1 << 24).value()));
    ++replayed;
  }
  EXPECT_GT(replayed, 0);
}

}  // namespace
}  // namespace torchbpf
