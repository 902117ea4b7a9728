#include "base/secrets.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "base/secret_shapes.h"
#include "base/text.h"

namespace torchbpf {
namespace {

constexpr absl::string_view kQuotes = "\"'";
constexpr absl::string_view kEndsOfUrl = " \t\"'<>";
constexpr absl::string_view kEndsOfValue = " \t\"'&,;)";
constexpr size_t kLongestText = 8192;
constexpr size_t kShownOfDigest = 4;  // Enough to find the file that is named so.

bool InIdentifier(char letter) { return absl::ascii_isalnum(letter) || letter == '_'; }
bool InName(char letter) { return InIdentifier(letter) || letter == '-'; }
bool InToken(char letter) { return InName(letter) || letter == '+'; }
bool InBase64(char letter) { return InToken(letter) || letter == '/'; }

// Notes which letters of a text are secret. The rules may overlap, and do not see each other's work.
class Masker {
 public:
  explicit Masker(absl::string_view text) : text_(text.substr(0, kLongestText)), hidden_(text_.size()) {}

  void HideUrlParts() {
    for (size_t at = text_.find("://"); at < text_.size(); at = text_.find("://", at + 1)) HideLogin(at + 3);
    for (size_t at = Find("?#", 0); at < text_.size(); at = Find("?#", at + 1)) {
      if (const size_t equals = Skip(at + 1, InName); equals > at + 1 && At(equals) == '=') at = HideQuery(equals);
    }
  }

  // A token may have separators in it, or be one part of a longer name or a path.
  void HideRandomWords(size_t start, size_t end, bool digests) {
    for (const auto in_word : {InBase64, InToken, +[](char letter) { return absl::ascii_isalnum(letter); }}) {
      ForEachWord(start, end, in_word, [&](size_t from, absl::string_view word) {
        if (!LooksRandom(word) || (!digests && IsDigest(word))) return;
        const bool in_path = IsDigest(word) && At(from - 1) == '/' && !absl::StrContains(text_, "://");
        Hide(from + (in_path ? kShownOfDigest : 0), from + word.size());
      });
    }
  }

  void HideNamedValuesInText(size_t start, size_t end) {
    // A login without a scheme, as in user:password@host.
    for (size_t at = Find("@", start); at < end; at = Find("@", at + 1)) {
      const size_t colon = text_.find_last_of(": \t\"'/", at);
      if (At(colon) == ':' && InName(At(colon - 1)) && InName(At(at + 1))) Hide(colon + 1, at);
    }
    ForEachWord(start, end, InName, [&](size_t from, absl::string_view name) {
      if (IsOneOf(name, {"-u", "--user"})) {
        Hide(Find(":", from) + 1, std::min(Find(kEndsOfUrl, from + name.size() + 1), end));
      }
      if (const NameKind kind = KindOfName(name); kind != NameKind::kOrdinary) {
        HideValueAfter(name, kind, from + name.size(), end);
      }
    });
  }

  // After a secret's name, every literal is one until the end of that argument, element or statement.
  void HideLiteralsInCode() {
    int depth = 0;
    bool armed = false;
    int armed_at = 0;          // The depth of the name.
    bool spans_comma = false;  // The name was a literal, as in getenv("TOKEN", "default").
    for (size_t at = 0; at < text_.size();) {
      const char letter = text_[at];
      size_t next = at + 1;
      if (letter == '#' || text_.substr(at, 3) == "// ") return HideInText(at, text_.size());
      if (absl::StrContains(kQuotes, letter)) {
        const auto [start, end, after] = LiteralAt(at);
        const absl::string_view content = text_.substr(start, end - start);
        const bool is_name = std::ranges::all_of(content, InName) && KindOfName(content) != NameKind::kOrdinary;
        if ((armed && !(is_name && IsLookedUp(at))) || IsComparedWithSecret(after)) Hide(start, end);
        HideInText(start, end);
        if (is_name && !std::exchange(armed, true)) armed_at = depth - static_cast<int>(At(after) == ']');
        spans_comma = is_name && At(after) == ',';
        next = after;
      } else if (InIdentifier(letter)) {
        next = Skip(at, InIdentifier);
        const absl::string_view word = text_.substr(at, next - at);
        if (armed && word.size() > 4 && std::ranges::all_of(word, absl::ascii_isdigit)) Hide(at, next);
        const NameKind kind = KindOfName(word);
        const bool arms = kind == NameKind::kSecret || (kind == NameKind::kKey && IsGivenAValue(next));
        if (arms && !std::exchange(armed, true)) armed_at = depth;
      } else {
        depth +=
            static_cast<int>(absl::StrContains("([{", letter)) - static_cast<int>(absl::StrContains(")]}", letter));
        // Outside brackets, a comma separates the targets or the values of one assignment.
        const bool ends = letter == ';' || (letter == ',' && depth > 0 && !std::exchange(spans_comma, false));
        if (armed_at > depth || (armed_at == depth && ends)) armed = false;
      }
      at = next;
    }
  }

  std::string Result() const {
    std::string masked;
    for (size_t at = 0; at < text_.size(); ++at) {
      if (!hidden_[at]) masked += text_[at];
      if (hidden_[at] && (at == 0 || !hidden_[at - 1])) masked += "***";
    }
    return masked;
  }

  size_t size() const { return text_.size(); }

 private:
  struct Literal {
    size_t start;
    size_t end;
    size_t after;  // Its closing quotes.
  };

  char At(size_t at) const { return at < text_.size() ? text_[at] : '\0'; }
  size_t Find(absl::string_view letters, size_t from) const {
    return std::min(text_.find_first_of(letters, from), text_.size());
  }
  size_t Skip(size_t from, bool (*test)(char)) const {
    while (from < text_.size() && test(text_[from])) ++from;
    return from;
  }
  void Hide(size_t start, size_t end) {
    for (size_t at = start; at < std::min(end, text_.size()); ++at) hidden_[at] = true;
  }

  template <typename Visitor>
  void ForEachWord(size_t start, size_t end, bool (*in_word)(char), Visitor visit) const {
    for (size_t at = start; at < end; ++at) {
      const size_t from = std::exchange(at, std::min(Skip(at, in_word), end));
      if (at > from) visit(from, text_.substr(from, at - from));
    }
  }

  Literal LiteralAt(size_t at) const {
    const std::string quote(At(at + 1) == At(at) && At(at + 2) == At(at) ? 3 : 1, At(at));
    size_t end = at + quote.size();
    while (end < text_.size() && text_.substr(end, quote.size()) != quote) end += text_[end] == '\\' ? 2 : 1;
    return {at + quote.size(), std::min(end, text_.size()), std::min(end + quote.size(), text_.size())};
  }

  bool IsLookedUp(size_t literal) const {
    const absl::string_view before = text_.substr(0, literal);
    return absl::EndsWith(before, "environ[") || absl::EndsWith(before, "get(") || absl::EndsWith(before, "getenv(");
  }

  bool IsGivenAValue(size_t after_name) const {
    const size_t next = text_.find_first_not_of(' ', after_name);
    return At(next) == '(' || At(next) == ':' || (At(next) == '=' && At(next + 1) != '=');
  }

  bool IsComparedWithSecret(size_t after) const {
    const size_t name = std::min(text_.find_first_not_of(" =!", after), text_.size());
    return absl::StrContains(text_.substr(after, name - after), '=') &&
           KindOfName(text_.substr(name, Find(" ,:)", name) - name)) != NameKind::kOrdinary;
  }

  void HideInText(size_t start, size_t end) {
    HideRandomWords(start, end, /*digests=*/true);
    HideNamedValuesInText(start, end);
  }

  // A password may have any letter in it, and the kernel may have cut off the rest of the URL.
  void HideLogin(size_t start) {
    const size_t end = Find(kEndsOfUrl, start);
    const size_t path = std::min(Find("/", start), end);
    const size_t colon = Find(":", start);
    const auto is_digit = [](char letter) { return absl::ascii_isdigit(letter); };
    const bool is_port = !InIdentifier(At(Skip(colon + 1, is_digit)));
    const size_t within = text_.substr(start, path - start).rfind('@');
    if (within != absl::string_view::npos) return Hide(colon < start + within ? colon + 1 : start, start + within);
    if (colon < path && !is_port && At(start) != '[') Hide(colon + 1, std::min(Find("@", colon), end));
  }

  // Returns where it ends.
  size_t HideQuery(size_t equals) {
    const size_t end = Find(kEndsOfUrl, equals);
    for (size_t next = 0; equals < end; equals = Find("=", next)) {
      next = std::min(Find("&", equals), end);
      Hide(equals + 1, next);
    }
    return end;
  }

  void HideValueAfter(absl::string_view name, NameKind kind, size_t after, size_t end) {
    // A quote that comes at once ends the name, as in a dictionary or a list of arguments.
    const size_t gap = after + static_cast<size_t>(absl::StrContains(kQuotes, At(after)));
    size_t start = text_.find_first_not_of(" =:,]\\", gap);
    if (start >= end || start == gap) return;
    const bool linked = text_.substr(start, 3) == "is ";
    const bool given = absl::StartsWith(name, "-") || gap > after || Find("=:", gap) < start;
    start += linked ? 3 : At(start) == 'b' && absl::StrContains(kQuotes, At(start + 1)) ? 1 : 0;
    if (!given && kind != NameKind::kSecret) return;
    if (absl::StrContains(kQuotes, At(start))) return Hide(start + 1, std::min(LiteralAt(start).end, end));
    const auto word_at = [&](size_t at) { return text_.substr(at, std::min(Find(kEndsOfValue, at), end) - at); };
    const auto is_scheme = [](absl::string_view word) {
      return IsOneOf(absl::AsciiStrToLower(word), {"bearer", "basic", "token"});
    };
    if (given && is_scheme(word_at(start)) && start + word_at(start).size() + 1 < end) {
      start += word_at(start).size() + 1;
    }
    const absl::string_view value = word_at(start);
    if (given || name == "Bearer" || std::ranges::any_of(value, absl::ascii_isdigit)) Hide(start, start + value.size());
  }

  absl::string_view text_;
  std::vector<bool> hidden_;
};

}  // namespace

std::string MaskSecrets(absl::string_view text) {
  Masker masker(text);
  masker.HideUrlParts();
  masker.HideRandomWords(0, masker.size(), /*digests=*/true);
  masker.HideNamedValuesInText(0, masker.size());
  return masker.Result();
}

std::string MaskSecretsInCode(absl::string_view line) {
  Masker masker(line);
  masker.HideUrlParts();
  masker.HideLiteralsInCode();
  return masker.Result();
}

std::string MaskSecretsInCodePath(absl::string_view path) {
  Masker masker(path);
  masker.HideUrlParts();
  masker.HideRandomWords(0, masker.size(), /*digests=*/false);
  return masker.Result();
}

}  // namespace torchbpf
