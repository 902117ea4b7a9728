#include "rules/rules.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace torchbpf {
namespace {

// Angle brackets are for "<module>" and "<locals>", and a script's name may have a hyphen.
bool IsDottedName(absl::string_view name) {
  const auto is_letter = [](char letter) {
    return absl::ascii_isalnum(letter) || !absl::ascii_isascii(letter) || absl::StrContains("_<>-", letter);
  };
  const std::vector<absl::string_view> parts = absl::StrSplit(name, '.');
  return std::ranges::all_of(
      parts, [&](absl::string_view part) { return !part.empty() && std::ranges::all_of(part, is_letter); });
}

}  // namespace

bool Rules::Lists(NameList list, absl::string_view name) const {
  return std::ranges::any_of(NamesIn(list), [&](absl::string_view entry) {
    const bool any_start = absl::ConsumePrefix(&entry, "*");
    if (absl::ConsumeSuffix(&entry, "*")) {
      return any_start ? absl::StrContains(name, entry) : absl::StartsWith(name, entry);
    }
    return any_start ? absl::EndsWith(name, entry) : name == entry;
  });
}

absl::StatusOr<FramePattern> FramePattern::Parse(absl::string_view text, Location where) {
  FramePattern pattern;
  pattern.text_ = std::string(text);
  pattern.where_ = where;
  auto [module, name] = std::pair<absl::string_view, absl::string_view>(absl::StrSplit(text, absl::MaxSplits(':', 1)));
  pattern.whole_package_ = absl::ConsumeSuffix(&module, ".*");
  if (!IsDottedName(module) || absl::EndsWith(module, ".py") || (absl::StrContains(text, ':') && !IsDottedName(name))) {
    return absl::InvalidArgumentError(absl::StrCat(
        "'", text, "' names no function. Write the module as it is imported, as in \"acme.mailbox:Mailbox.take\""));
  }
  if (module == "__main__") {
    return absl::InvalidArgumentError("a script goes by its file's name: write \"train:...\" for train.py");
  }
  pattern.module_ = std::string(module);
  pattern.path_ = "/" + absl::StrReplaceAll(module, {{".", "/"}});
  const size_t dot = name.rfind('.');
  pattern.function_ = std::string(name.substr(dot + 1));
  if (dot != absl::string_view::npos) pattern.scope_ = std::string(name.substr(0, dot));
  return pattern;
}

// Python names a module after the end of its path, so this holds wherever the module is installed.
bool FramePattern::MatchesFile(absl::string_view file) const {
  if (absl::ConsumePrefix(&file, "<frozen ") && absl::ConsumePrefix(&file, module_)) {
    return file == ">" || (whole_package_ && absl::StartsWith(file, "."));
  }
  if (whole_package_) return absl::StrContains(file, path_ + "/");
  if (!absl::ConsumeSuffix(&file, "/__init__.py")) absl::ConsumeSuffix(&file, ".py");
  return absl::EndsWith(file, path_) || file == absl::string_view(path_).substr(1);
}

bool FramePattern::Matches(const FrameName& frame) const {
  return MayBeNamed(frame.function) && (scope_.empty() || frame.scope.empty() || scope_ == frame.scope) &&
         (where_ == Location::kElsewhere || where_ == frame.location) && MatchesFile(frame.file);
}

}  // namespace torchbpf
