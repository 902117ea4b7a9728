#include "mutation.h"

#include <array>
#include <cstring>
#include <filesystem>

#include "absl/strings/match.h"
#include "base/text.h"
#include "codec.h"

namespace torchbpf::replay {
namespace {

struct Word {
  int tid;
  Address address;
  uint64_t value;
};

std::vector<Word> WordsOf(const Recording& recording) {
  std::vector<Word> words;
  for (const auto& [reader, runs] : recording.memory) {
    for (const auto& [start, bytes] : runs) {
      for (size_t offset = 0; offset < bytes.size(); offset += 8) {
        Word& word = words.emplace_back(Word{reader.second, start + offset, 0});
        bytes.copy(reinterpret_cast<char*>(&word.value), sizeof word.value, offset);
      }
    }
  }
  return words;
}

// Another word's value is likely a pointer to a real object of the wrong type, and the word's own address is a cycle.
uint64_t Changed(const Word& word, const Word& neighbour, uint8_t how) {
  const uint64_t small = how >> 3;
  const std::array<uint64_t, 8> values = {0,
                                          small,
                                          neighbour.value,
                                          word.address - 8 * small,
                                          word.value + 8 * small,
                                          word.value ^ uint64_t{1} << 2 * small,
                                          ~uint64_t{0} >> 2 * small,
                                          uint64_t{1} << (2 * small + 1)};
  return values.at(how % values.size());
}

void SetWord(const Word& word, uint64_t value, Recording& recording) {
  for (auto& [reader, runs] : recording.memory) {
    const auto after = runs.upper_bound(word.address);
    if (reader.second != word.tid || after == runs.begin()) continue;
    auto& [start, bytes] = *std::prev(after);
    const size_t offset = word.address - start;
    if (offset < bytes.size()) std::memcpy(&bytes[offset], &value, std::min(sizeof value, bytes.size() - offset));
  }
}

void ChangeRegister(size_t which, const Word& word, uint8_t how, Recording& recording) {
  for (auto& [question, answer] : recording.answers) {
    if (!absl::EndsWith(question, "ListThreads")) continue;
    auto threads = Decode<std::optional<std::vector<ThreadFacts>>>(answer);
    auto& value = threads->at(which / REGISTER_COUNT % threads->size()).registers.value[which % REGISTER_COUNT];
    value = Changed({0, word.address, value}, word, how);
    answer = Encode(threads);
  }
}

void ChangeFile(size_t which, uint8_t how, Recording& recording) {
  auto& [question, answer] = *std::next(recording.answers.begin(), which % recording.answers.size());
  if (!answer.empty() && StartsWithAny(question, {"file ", "ReadJobFile"})) {
    answer[which / recording.answers.size() % answer.size()] = static_cast<char>(how);
  }
}

}  // namespace

std::vector<std::string> KeptRecordings() {
  std::vector<std::string> paths;
  for (const auto& entry : std::filesystem::directory_iterator(TEST_DATA "/recordings")) {
    if (entry.path().extension() == ".xz") paths.push_back(entry.path());
  }
  std::ranges::sort(paths);
  return paths;
}

void Mutate(absl::string_view edits, Recording& recording) {
  const std::vector<Word> words = WordsOf(recording);
  for (; edits.size() >= 4 && !words.empty(); edits.remove_prefix(4)) {
    const auto byte = [&](size_t index) { return static_cast<uint8_t>(edits[index]); };
    const size_t which = byte(0) << 16 | byte(1) << 8 | byte(2);
    const Word& word = words[which % words.size()];
    if (byte(0) >= 248) {
      ChangeRegister(which, word, byte(3), recording);
    } else if (byte(0) >= 224) {
      ChangeFile(which, byte(3), recording);
    } else {
      SetWord(word, Changed(word, words[(which + (byte(3) >> 3)) % words.size()], byte(3)), recording);
    }
  }
}

}  // namespace torchbpf::replay
