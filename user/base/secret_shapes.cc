#include "base/secret_shapes.h"

#include <algorithm>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "base/text.h"

namespace torchbpf {
namespace {

constexpr size_t kShortestRandom = 16;
constexpr size_t kShortestDigest = 20;
constexpr size_t kShortestWithSeparators = 30;
// The words of a name are longer than this on average, and those of random text are about 2 long.
constexpr double kLongestMeanWord = 3.5;
constexpr size_t kUuidSize = 36;

// "getHTTPKey_2" has get, HTTP, Key and 2.
std::vector<absl::string_view> WordsOf(absl::string_view name) {
  std::vector<absl::string_view> words;
  for (size_t start = 0, end = 0; start < name.size(); start = std::max(end, start + 1)) {
    const auto skip = [&](auto test) { end = std::find_if_not(name.begin() + end, name.end(), test) - name.begin(); };
    end = start;
    skip(absl::ascii_isdigit(name[start]) ? absl::ascii_isdigit : absl::ascii_isupper);
    if (!absl::ascii_isdigit(name[start]) && end < name.size() && absl::ascii_islower(name[end])) {
      end - start > 1 ? void(--end) : skip(absl::ascii_islower);
    }
    if (end > start) words.push_back(name.substr(start, end - start));
  }
  return words;
}

bool HasShortWords(absl::string_view text) {
  return static_cast<double>(std::ranges::count_if(text, absl::ascii_isalnum)) <=
         kLongestMeanWord * static_cast<double>(WordsOf(text).size());
}

bool MixesCases(absl::string_view text) {
  const auto is_common = [&](auto test) { return 5 * std::ranges::count_if(text, test) >= std::ssize(text); };
  return is_common(absl::ascii_isupper) && is_common(absl::ascii_islower);
}

bool IsUuid(absl::string_view word) {
  return word.size() == kUuidSize && std::ranges::count(word, '-') == 4 &&
         std::ranges::count_if(word, absl::ascii_isxdigit) == kUuidSize - 4;
}

}  // namespace

NameKind KindOfName(absl::string_view name) {
  std::vector<std::string> words;
  for (const absl::string_view word : WordsOf(name)) {
    if (!absl::ascii_isdigit(word[0])) words.push_back(absl::AsciiStrToLower(word));
  }
  // A tokenizer's special tokens, and the type of an exception, are followed by no secret.
  if (words.empty() || IsOneOf(words[0], {"pad", "eos", "bos", "unk", "sep", "cls", "mask"}) ||
      IsOneOf(words.back(), {"error", "exception", "id", "ids", "file", "path", "dir", "url"})) {
    return NameKind::kOrdinary;
  }
  const auto is_secret = [](const std::string& word) {
    const auto ends_it = [&](absl::string_view end) { return absl::EndsWith(word, end); };
    return std::ranges::any_of(
        Names{"token", "secret", "secrets", "password", "passwd", "passphrase", "apikey", "accesskey", "secretkey",
              "privatekey", "authkey", "credential", "credentials", "authorization", "bearer"},
        ends_it);
  };
  if (std::ranges::any_of(words, is_secret)) return NameKind::kSecret;
  return IsOneOf(words.back(), {"key", "keys", "pass", "pw", "pwd", "pat", "auth", "oauth", "authenticate", "login",
                                "creds", "cookie", "cookies", "sig", "signature", "jwt", "sas", "dsn", "webhook"})
             ? NameKind::kKey
             : NameKind::kOrdinary;
}

bool IsDigest(absl::string_view word) {
  return std::ranges::none_of(word, absl::ascii_isupper) &&
         (IsUuid(word) || std::ranges::all_of(word, absl::ascii_isalnum));
}

bool LooksRandom(absl::string_view word) {
  if (word.size() < kShortestRandom) return false;
  if (IsUuid(word) || (word.size() >= kShortestWithSeparators && MixesCases(word) && HasShortWords(word))) return true;
  if (word.size() >= kShortestDigest && std::ranges::any_of(word, absl::ascii_isupper) &&
      StartsWithAny(word, {"hf_", "sk-", "ghp_", "github_pat_", "glpat-", "AKIA", "AIza", "xoxb-", "xoxp-", "eyJ"})) {
    return true;
  }
  if (!std::ranges::all_of(word, absl::ascii_isalnum)) return false;
  if (word.size() < kShortestDigest) return MixesCases(word) && HasShortWords(word);
  const bool one_case =
      std::ranges::none_of(word, absl::ascii_isupper) || std::ranges::none_of(word, absl::ascii_islower);
  const bool many_capitals =
      MixesCases(word) && 4 * std::ranges::count_if(word, absl::ascii_isupper) > std::ssize(word);
  return HasShortWords(word) || many_capitals || (one_case && WordsOf(word).size() > 4) ||
         (std::ranges::all_of(word, absl::ascii_isxdigit) && WordsOf(word).size() > 1);
}

}  // namespace torchbpf
