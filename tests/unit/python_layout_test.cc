// How the table of offsets of a later CPython is read. tests/matrix/test_later_python.py does it on real interpreters.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>

#include "runtimes/cpython/published.h"

namespace torchbpf::python {
namespace {

class PublishedTable : public testing::TestWithParam<bool>, public Memory {
 protected:
  static constexpr Address kRuntime = 0x100000;

  PublishedTable() : words_(LatestTable(GetParam()).begin(), LatestTable(GetParam()).end()) {
    std::memcpy(words_.data(), "xdebugpy", 8);
    words_.resize(1024);
  }

  bool ReadBytes(Address address, void* into, size_t size) override {
    if (address < kRuntime || address - kRuntime + size > 8 * words_.size()) return false;
    std::memcpy(into, &words_[(address - kRuntime) / 8], size);
    return true;
  }

  std::vector<uint64_t>::iterator WordOf(int Layout::*field) {
    const auto found = std::ranges::find_if(PublishedFields(), [&](const PublishedField& published) {
      return published.minor == LatestMinor() && published.field == field;
    });
    return words_.begin() + static_cast<ptrdiff_t>(found->word);
  }

  const Layout& latest_ = *LayoutFor(LatestMinor(), GetParam());
  std::vector<uint64_t> words_;
};

TEST_P(PublishedTable, GivesAKnownVersionItsOffsets) {
  *WordOf(&Layout::interpreter_threads) += 16;
  const Layout layout = PublishedLayout(*this, kRuntime, LatestMinor()).value();
  EXPECT_FALSE(layout.assumed);
  EXPECT_EQ(layout.free_threaded, GetParam());
  EXPECT_EQ(layout.interpreter_threads, latest_.interpreter_threads + 16);
}

TEST_P(PublishedTable, IsFollowedThroughNewWordsAndMovedOffsets) {
  Layout expected = latest_;
  for (const auto field : {&Layout::interpreter_modules, &Layout::thread_ident, &Layout::code_instructions}) {
    *WordOf(field) = expected.*field += 8;
  }
  words_.insert(WordOf(&Layout::tuple_items) - 1, {96, 16, 72});
  words_.insert(WordOf(&Layout::thread_ident), {104, 112});
  words_.insert(WordOf(&Layout::interpreter_next), 40);
  const Layout layout = PublishedLayout(*this, kRuntime, LatestMinor() + 1).value();
  EXPECT_TRUE(layout.assumed);
  for (const auto& [minor, field, word] : PublishedFields()) {
    EXPECT_EQ(layout.*field, expected.*field) << "word " << word << " of 3." << minor;
  }
}

TEST_P(PublishedTable, IsNothingWithoutItsCookie) {
  words_[0] = 0;
  EXPECT_FALSE(PublishedLayout(*this, kRuntime, LatestMinor() + 1).has_value());
}

INSTANTIATE_TEST_SUITE_P(FreeThreaded, PublishedTable, testing::Bool());

}  // namespace
}  // namespace torchbpf::python
