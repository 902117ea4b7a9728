#include "redact/phrases.h"

#include <algorithm>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/host_list.h"
#include "base/paths.h"
#include "base/text.h"
#include "rules/rule_files.h"
#include "torchbpf/collective_kind.h"

namespace torchbpf {
namespace {

constexpr int kMaxDepth = 6;
constexpr size_t kIdSize = 12;

using Rewriting = std::optional<std::string>;
using Lists = std::map<std::string, std::vector<std::string>, std::less<>>;

// What the built-in rules name is public, and they would no longer apply without it.
void AddRulesTo(Lists& lists) {
  const auto add_package = [&](const FramePattern& pattern) {
    lists["package"].push_back(pattern.text().substr(0, pattern.text().find_first_of(".:")));
  };
  const Rules& rules = *BuiltInRules();
  for (const auto& [pattern, role] : rules.frames) add_package(pattern);
  for (const CollectiveRule& rule : rules.collectives) std::ranges::for_each(rule.frames, add_package);
  for (const WaitRule& rule : rules.waits) {
    add_package(rule.frame);
    lists["named"].push_back(rule.what);
  }
}

const Lists& AllLists() {
  static const Lists kLists = [] {
    Lists lists;
    const std::map<std::string, std::string> texts = ParseStrings(
#include "phrases.toml.inc"
    );
    for (const auto& [name, text] : texts) {
      for (const absl::string_view phrase : absl::StrSplit(text, absl::ByAnyChar("|\n"), absl::SkipWhitespace())) {
        lists[name].emplace_back(absl::StripAsciiWhitespace(phrase));
      }
    }
    for (const CollectiveKindRow& row : kCollectiveKinds) lists["collective"].emplace_back(row.name);
    AddRulesTo(lists);
    return lists;
  }();
  return kLists;
}

bool ConsistsOf(absl::string_view text, absl::string_view letters) {
  return !text.empty() && text.find_first_not_of(letters) == absl::string_view::npos;
}

bool IsNumberText(absl::string_view text) {
  return absl::ConsumePrefix(&text, "0x") ? ConsistsOf(text, "0123456789abcdef") : ConsistsOf(text, "0123456789,-");
}

bool IsIdentifier(absl::string_view text) {
  return std::ranges::all_of(
      text, [](char letter) { return absl::ascii_isalnum(letter) || absl::StrContains("_:", letter); });
}

Rewriting KeptIf(bool kept, absl::string_view text) { return kept ? Rewriting(text) : std::nullopt; }

// It goes by the last part alone, as hosts may keep one file in different folders.
std::string FileStandIn(const RedactionKey& key, absl::string_view path) {
  const absl::string_view name = Basename(path);
  const absl::string_view ending = name.substr(std::min(name.rfind('.'), name.size()));
  const bool usual = IsOneOf(ending, {".py", ".pyx", ".c", ".cc", ".cpp", ".cu", ".h", ".hpp", ".rs", ".so"});
  return absl::StrCat("file-", key.Digest(name), usual ? ending : "");
}

std::string HostStandIn(const RedactionKey& key, absl::string_view host) {
  if (IsOneOf(host, {"localhost", "127.0.0.1", "::1", "0.0.0.0", "::"})) return std::string(host);
  return "host-" + key.Digest(host);
}

Rewriting AddressStandIn(const RedactionKey& key, absl::string_view text) {
  const size_t colon = text.rfind(':');
  const absl::string_view port = text.substr(colon + 1);
  if (colon == absl::string_view::npos || port.size() > 5 || !ConsistsOf(port, "0123456789")) return std::nullopt;
  const std::string address = AddressOf(text);
  const std::string host = HostStandIn(key, address);
  return host == address ? std::string(text) : absl::StrCat(host, ":", port);
}

using Form = Rewriting (*)(const RedactionKey& key, absl::string_view text);

const std::map<absl::string_view, Form>& BuiltInForms() {
  using Key = const RedactionKey&;
  using Text = absl::string_view;
  static const std::map<absl::string_view, Form> kForms = {
      {"n", [](Key, Text text) { return KeptIf(IsNumberText(text), text); }},
      {"hex", [](Key, Text text) { return KeptIf(ConsistsOf(text, "0123456789abcdef.:"), text); }},
      {"word", [](Key, Text text) { return KeptIf(IsIdentifier(text), text); }},
      {"Word", [](Key, Text text) { return KeptIf(IsIdentifier(text) && absl::ascii_isupper(text[0]), text); }},
      {"gone", [](Key, Text) { return Rewriting("***"); }},
      {"name", [](Key key, Text text) { return Rewriting("name-" + key.Digest(text)); }},
      {"id", [](Key key, Text text) { return Rewriting(key.Digest(text, kIdSize)); }},
      {"host", [](Key key, Text text) { return Rewriting(HostStandIn(key, text)); }},
      {"address", AddressStandIn},
      {"file", [](Key key, Text text) { return Rewriting(FileStandIn(key, text)); }},
      {"script",
       [](Key key, Text text) {
         return absl::EndsWith(text, ".py") ? Rewriting(FileStandIn(key, text)) : Rewriting();
       }},
  };
  return kForms;
}

}  // namespace

bool Phrases::IsForm(absl::string_view form) {
  return BuiltInForms().contains(form) || AllLists().contains(std::string(form));
}

std::string Phrases::Rewritten(absl::string_view form, absl::string_view text) {
  if (text.empty()) return "";
  const auto [slot, is_new] = known_.try_emplace(std::pair(std::string(form), std::string(text)));
  if (is_new) slot->second = InForm(form, text, 0).value_or("");
  return slot->second;
}

Rewriting Phrases::InForm(absl::string_view form, absl::string_view text, int depth) const {
  if (text.empty() || depth > kMaxDepth) return std::nullopt;
  if (const auto own = BuiltInForms().find(form); own != BuiltInForms().end()) return own->second(key_, text);
  for (const std::string& phrase : AllLists().at(std::string(form))) {
    if (Rewriting rewritten = InPhrase(phrase, text, depth + 1)) return rewritten;
  }
  return std::nullopt;
}

// A hole ends where the words after it first come, so that no text takes long. The last words end the text.
Rewriting Phrases::InPhrase(absl::string_view phrase, absl::string_view text, int depth) const {
  const auto take_until = [&phrase](char end) {
    const absl::string_view taken = phrase.substr(0, phrase.find(end));
    phrase.remove_prefix(std::min(taken.size() + 1, phrase.size()));
    return taken;
  };
  const absl::string_view start = take_until('{');
  if (!absl::ConsumePrefix(&text, start)) return std::nullopt;
  std::string rewritten(start);
  while (!phrase.empty()) {
    const absl::string_view form = take_until('}');
    const absl::string_view words = take_until('{');
    const size_t end = phrase.empty() ? text.rfind(words) : text.find(words);
    const Rewriting filled = end != absl::string_view::npos ? InForm(form, text.substr(0, end), depth) : std::nullopt;
    if (!filled) return std::nullopt;
    absl::StrAppend(&rewritten, *filled, words);
    text.remove_prefix(end + words.size());
  }
  return KeptIf(text.empty(), rewritten);
}

}  // namespace torchbpf
