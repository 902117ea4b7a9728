#include "rules/load_rules.h"

#include "absl/strings/str_cat.h"
#include "base/files.h"

namespace torchbpf {

absl::StatusOr<std::shared_ptr<const Rules>> LoadRules(const std::vector<std::string>& paths) {
  constexpr size_t kMaxFileSize = 1 << 20;
  std::vector<RuleFile> files;
  for (const std::string& path : paths) {
    if (path.empty()) return absl::InvalidArgumentError("it is empty. Give a TOML file");
    absl::StatusOr<std::string> text = ReadFile(path, kMaxFileSize);
    if (!text.ok())
      return absl::InvalidArgumentError(absl::StrCat("cannot read ", path, ": ", text.status().message()));
    files.push_back({path, *std::move(text)});
  }
  return ParseRules(files);
}

}  // namespace torchbpf
