#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace torchbpf {

// Takes Slurm's syntax, such as "login,gpu[01-04,07]". Each name comes once, and is safe to put in a shell command.
absl::StatusOr<std::vector<std::string>> ExpandHostList(absl::string_view list);

bool IsHostName(absl::string_view name);

}  // namespace torchbpf
