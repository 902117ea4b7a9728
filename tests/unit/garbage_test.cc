// Readers of the target's memory and files, given garbage. They must return, and soon.
#include <gtest/gtest.h>

#include <cstring>
#include <random>

#include "process/debug_info.h"
#include "process/rtti.h"
#include "runtimes/cpython/code_tables.h"
#include "runtimes/cpython/frames.h"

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
    ++reads;
    if (size > sizeof words_ || address - kStart > sizeof words_ - size) return false;
    std::memcpy(into, reinterpret_cast<const char*>(words_.data()) + (address - kStart), size);
    return true;
  }

  size_t reads = 0;

 private:
  std::array<uint64_t, kWords> words_{};
};

TEST(Garbage, WalksOfPythonObjectsAreBounded) {
  for (uint32_t seed = 0; seed < 300; ++seed) {
    Maze memory(seed);
    python::Objects objects(memory, *python::LayoutFor(static_cast<int>(9 + seed % 6)));
    python::Frames frames(objects);
    const python::PyFrame frame{.address = Maze::kStart, .code = Maze::kStart + 64};
    frames.StackOf(Maze::kStart);
    frames.Managers(frame);
    frames.References(frame);
    objects.Attribute(Maze::kStart, "name");
    EXPECT_FALSE(Rtti(memory).IsA(Maze::kStart, "4Node"));
    EXPECT_LT(memory.reads, 1'000'000U) << seed;
  }
}

TEST(Garbage, CodeTablesGiveNoNegativeLine) {
  std::mt19937 random(1);
  for (int round = 0; round < 20'000; ++round) {
    std::string table(random() % 40, '\0');
    for (char& byte : table) byte = static_cast<char>(random());
    ASSERT_GE(python::LineAt(9 + round % 6, table, static_cast<int>(random()), round % 64), 0);
    ASSERT_GE(python::HandlerDepthAt(table, round % 64), 0);
  }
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
    Maze memory(round);
    EXPECT_FALSE(file->Find("no such symbol"));
    for (uint64_t address = 0; address < 0x8000; address += 0x100) {
      file->FunctionAt(address);
      file->call_frames().Step(address, {}, memory);
    }
    DebugInfo(*file, "/bin/true", [](const std::string& /*path*/) { return nullptr; }).PlacesAt(0x2000);
  }
  EXPECT_GT(opened, 100);
}

}  // namespace
}  // namespace torchbpf
