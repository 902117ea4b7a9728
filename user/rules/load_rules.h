#pragma once

#include "rules/rules.h"

namespace torchbpf {

// ParseRules, on the files at these paths.
absl::StatusOr<std::shared_ptr<const Rules>> LoadRules(const std::vector<std::string>& paths);

}  // namespace torchbpf
