// Reads the TOML files of this folder.
#pragma once

#include <map>
#include <string>

#include "absl/status/status.h"
#include "rules/rules.h"

namespace torchbpf {

// For a file of our own that has only strings.
std::map<std::string, std::string> ParseStrings(absl::string_view text);

// The patterns of a built-in file leave the user's code alone, whatever its folders are called.
absl::Status AddRules(const RuleFile& file, bool built_in, Rules& rules);

}  // namespace torchbpf
