#include "rules/advice_text.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "rules/rule_files.h"

namespace torchbpf {

std::string Worded(const Advice& advice) {
  static const std::map<std::string, std::string> kWords = ParseStrings(
#include "advice.toml.inc"
  );
  const auto words = kWords.find(advice.code);
  if (words == kWords.end()) return "";
  std::vector<std::pair<std::string, absl::string_view>> arguments;
  arguments.reserve(advice.arguments.size());
  for (const std::string& argument : advice.arguments) {
    arguments.emplace_back(absl::StrCat("{", arguments.size(), "}"), argument);
  }
  return absl::StrReplaceAll(words->second, arguments);
}

std::vector<std::string> Worded(const std::vector<std::vector<Advice>>& lines) {
  std::vector<std::string> paragraphs;
  paragraphs.reserve(lines.size());
  for (const std::vector<Advice>& line : lines) {
    paragraphs.push_back(
        absl::StrJoin(line, " ", [](std::string* text, const Advice& part) { *text += Worded(part); }));
  }
  return paragraphs;
}

}  // namespace torchbpf
