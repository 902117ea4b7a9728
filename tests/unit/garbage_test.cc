// Readers of the target's memory and files, given garbage. They must return, and soon.
#include <gtest/gtest.h>

#include <cstring>
#include <map>
#include <random>

#include "absl/strings/escaping.h"
#include "host/mapped_file.h"
#include "runtimes/cpython/code_tables.h"

namespace torchbpf {
namespace {

// Words that mostly point back into the block, which makes cycles and plausible headers.
class Maze : public Memory {
 public:
  static constexpr Address kStart = 0x100000;
  static constexpr size_t kWords = 256;

  explicit Maze(uint32_t seed) {
    std::mt19937_64 random(seed);
    for (uint64_t& word : words_) {
      word = random() % 8 != 0 ? kStart + 8 * (random() % (seed % 2 == 0 ? kWords : 8)) : random() >> (random() % 64);
    }
  }

  bool ReadBytes(Address address, void* into, size_t size) override {
    if (size > sizeof words_ || address - kStart > sizeof words_ - size) return false;
    std::memcpy(into, reinterpret_cast<const char*>(words_.data()) + (address - kStart), size);
    return true;
  }

 private:
  std::array<uint64_t, kWords> words_{};
};

// The table's first entries, and then random bytes.
std::string Garbled(absl::string_view hex, std::mt19937& random) {
  std::string table = absl::HexStringToBytes(hex);
  for (size_t left = random() % 40; left > 0; --left) table.push_back(static_cast<char>(random()));
  return table;
}

// The tables are those of one function that starts on line 10, and the answers are those of each version's `dis`.
TEST(Garbage, DamageToACodeTableSparesTheEntriesBeforeIt) {
  const std::map<int, absl::string_view> line_tables = {
      {9, "0001087f004a0201040102ff0602"},
      {10, "0801007f024a0401020106ff"},
      {11, "8000d80809884189058041f0520604050ddd0f109011d81112f103011014"},
      {13, "8000d80809884189058041f0520604050ddc0f109011d81112f303011014"}};
  std::mt19937 random(1);
  for (int round = 0; round < 1000; ++round) {
    for (const auto& [minor, hex] : line_tables) {
      const std::string table = Garbled(hex, random);
      const int late = minor >= 11 ? 30 : 16;
      ASSERT_EQ(python::LineAt(minor, table, 10, 2), 11) << minor;
      ASSERT_EQ(python::LineAt(minor, table, 10, late), 213) << minor;
      // This one is answered from the garbage, where the sanitizers watch.
      python::LineAt(minor, table, static_cast<int>(random()), 100);
    }
    const std::string handlers = Garbled("870f1700970a2503", random);
    ASSERT_EQ(python::HandlerDepthAt(handlers, 42), 0);
    ASSERT_EQ(python::HandlerDepthAt(handlers, 46), 1);
    python::HandlerDepthAt(handlers, 100);
  }
}

TEST(Garbage, AStepToAnImpossibleLineGivesNoLine) {
  const auto line_after = [](absl::string_view hex) { return python::LineAt(11, absl::HexStringToBytes(hex), 10, 0); };
  EXPECT_EQ(line_after("e813"), 1);                // Nine lines back.
  EXPECT_EQ(line_after("e817"), 0);                // Eleven.
  EXPECT_EQ(line_after("e87e7f7f7f7f7f7f7f"), 0);  // A number that never ends.
}

TEST(Garbage, ADamagedElfFileIsRefusedOrRead) {
  const std::string whole = *ReadFile("/bin/true", 64 << 20);
  EXPECT_EQ(ElfFile::FromImage("not an ELF file"), nullptr);
  std::mt19937 random(1);
  int opened = 0;
  for (uint32_t round = 0; round < 300; ++round) {
    std::string image = whole;
    for (int i = 0; i < 200; ++i) image[random() % image.size()] = static_cast<char>(random());
    const std::unique_ptr<ElfFile> file = ElfFile::FromImage(image);
    if (!file) continue;
    ++opened;
    MappedFile mapped(ElfFile::FromImage(image), "/bin/true");
    Maze memory(round);
    EXPECT_FALSE(file->Find("no such symbol"));
    for (uint64_t address = 0; address < 0x8000; address += 0x100) {
      file->FunctionAt(address);
      StepToCaller(mapped.FrameRulesAt(address).value_or(FrameRules()), {}, memory);
    }
    DebugInfo(*file, "/bin/true", [](const std::string& /*path*/) { return nullptr; }).PlacesAt(0x2000);
  }
  EXPECT_GT(opened, 100);
}

}  // namespace
}  // namespace torchbpf
