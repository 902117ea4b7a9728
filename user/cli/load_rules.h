#pragma once

#include "rules/rules.h"

namespace torchbpf {

// ParseRules, on the files at these paths. Under sudo they are read with the caller's rights, as an error quotes them
// and sudoers may allow `dump` to those who have no other.
absl::StatusOr<std::shared_ptr<const Rules>> LoadRules(const std::vector<std::string>& paths);

}  // namespace torchbpf
