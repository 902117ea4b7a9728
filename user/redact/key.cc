#include "redact/key.h"

#include <sys/random.h>

#include <array>
#include <bit>

#include "absl/strings/str_cat.h"

namespace torchbpf {
namespace {

constexpr size_t kShortestKey = 16;

void Mix(std::array<uint64_t, 4>& state, int rounds) {
  auto& [a, b, c, d] = state;
  for (int round = 0; round < rounds; ++round) {
    a += b;
    b = std::rotl(b, 13) ^ a;
    a = std::rotl(a, 32);
    c += d;
    d = std::rotl(d, 16) ^ c;
    a += d;
    d = std::rotl(d, 21) ^ a;
    c += b;
    b = std::rotl(b, 17) ^ c;
    c = std::rotl(c, 32);
  }
}

}  // namespace

absl::StatusOr<RedactionKey> RedactionKey::Random() {
  std::array<uint64_t, 2> words{};
  if (getrandom(words.data(), sizeof words, 0) != sizeof words) {
    return absl::UnavailableError("the kernel gives no random numbers");
  }
  return RedactionKey(words[0], words[1]);
}

absl::StatusOr<RedactionKey> RedactionKey::FromText(absl::string_view text) {
  if (text.size() < kShortestKey) {
    return absl::InvalidArgumentError(absl::StrCat("a key of under ", kShortestKey, " characters could be guessed"));
  }
  return RedactionKey(RedactionKey(0, 0).Hash(text), RedactionKey(0, 1).Hash(text));
}

uint64_t RedactionKey::Hash(absl::string_view text) const {
  std::array<uint64_t, 4> state = {low_ ^ 0x736f6d6570736575, high_ ^ 0x646f72616e646f6d, low_ ^ 0x6c7967656e657261,
                                   high_ ^ 0x7465646279746573};
  for (size_t start = 0; start <= text.size(); start += 8) {
    const absl::string_view bytes = text.substr(start, 8);
    uint64_t word = bytes.size() < 8 ? uint64_t{text.size()} << 56 : 0;
    for (size_t i = 0; i < bytes.size(); ++i) word |= uint64_t{static_cast<uint8_t>(bytes[i])} << (8 * i);
    state[3] ^= word;
    Mix(state, 2);
    state[0] ^= word;
  }
  state[2] ^= 0xff;
  Mix(state, 4);
  return state[0] ^ state[1] ^ state[2] ^ state[3];
}

std::string RedactionKey::Digest(absl::string_view text, size_t size) const {
  // It has no vowels, so that it spells no word.
  constexpr absl::string_view kDigits = "0123456789bcdfghjklmnpqrstvwxyz";
  std::string digest;
  for (uint64_t rest = Hash(text); digest.size() < size; rest /= kDigits.size()) {
    digest += kDigits[rest % kDigits.size()];
  }
  return digest;
}

}  // namespace torchbpf
