#include "base/secrets.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "base/text.h"

namespace torchbpf {
namespace {

constexpr size_t kShortestToken = 20;
constexpr absl::string_view kQuotes = "\"'";
constexpr absl::string_view kEndsOfValue = " \t\"'&,;)";

bool InWord(char letter) { return absl::ascii_isalnum(letter) || letter == '_' || letter == '-'; }

bool NamesSecret(absl::string_view word) {
  const std::string name = absl::AsciiStrToLower(word);
  const auto ends_it = [&](absl::string_view end) { return absl::EndsWith(name, end); };
  const bool of_text = StartsWithAny(name, {"pad_", "eos_", "bos_", "unk_", "sep_", "cls_", "mask_"});
  return !of_text && std::ranges::any_of(Names{"token", "secret", "password", "passwd", "apikey", "api_key", "api-key",
                                               "access_key", "access-key", "secret_key", "secret-key", "private_key",
                                               "credentials", "authorization", "bearer"},
                                         ends_it);
}

bool IsKnownToken(absl::string_view word) {
  return word.size() >= kShortestToken && StartsWithAny(word, {"hf_", "sk-", "ghp_", "github_pat_", "AKIA", "xoxb-"}) &&
         std::ranges::any_of(word, absl::ascii_isupper);
}

// Where the secret lies in what follows its name: its start and its end. Both are 0 if that is code and no secret.
std::pair<size_t, size_t> ValueAfter(absl::string_view name, absl::string_view rest) {
  // A quote that comes at once ends the name, as in a dictionary or a list of arguments.
  const size_t after_name = !rest.empty() && absl::StrContains(kQuotes, rest[0]) ? 1 : 0;
  const size_t start = rest.find_first_not_of(" =:,]", after_name);
  if (start == absl::string_view::npos || start == after_name) return {};
  const absl::string_view between = rest.substr(0, start);
  const bool option = absl::StartsWith(name, "-");
  if (absl::StrContains(kQuotes, rest[start])) {
    if (!option && after_name == 0 && between.find_first_of("=:") == absl::string_view::npos) return {};
    return {start + 1, std::min(rest.find(rest[start], start + 1), rest.size())};
  }
  const bool bare = option || name == "Bearer" || between == "=";
  return bare ? std::pair(start, std::min(rest.find_first_of(kEndsOfValue, start), rest.size()))
              : std::pair<size_t, size_t>();
}

// The same for what follows the scheme of a URL.
std::pair<size_t, size_t> PasswordAfter(absl::string_view rest) {
  constexpr absl::string_view kSlashes = "://";
  if (!absl::StartsWith(rest, kSlashes)) return {};
  const size_t at = rest.substr(0, rest.find_first_of("/ \"'", kSlashes.size())).rfind('@');
  const size_t colon = rest.find(':', kSlashes.size());
  return at != absl::string_view::npos && colon < at ? std::pair(colon + 1, at) : std::pair<size_t, size_t>();
}

}  // namespace

std::string MaskSecrets(absl::string_view text) {
  std::string masked;
  while (!text.empty()) {
    const size_t size = std::max<size_t>(std::ranges::find_if_not(text, InWord) - text.begin(), 1);
    const absl::string_view word = text.substr(0, size);
    text.remove_prefix(size);
    absl::StrAppend(&masked, IsKnownToken(word) ? "***" : word);
    const auto [start, end] = NamesSecret(word) ? ValueAfter(word, text) : PasswordAfter(text);
    if (start == end) continue;
    absl::StrAppend(&masked, text.substr(0, start), "***");
    text.remove_prefix(end);
  }
  return masked;
}

}  // namespace torchbpf
