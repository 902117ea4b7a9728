#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace torchbpf {

// Takes Slurm's syntax, such as "login,gpu[01-04,07]". Each name comes once, and is safe to put in a shell command.
absl::StatusOr<std::vector<std::string>> ExpandHostList(absl::string_view list);

bool IsHostName(absl::string_view name);

// "10.0.0.7" from "10.0.0.7:29500", and "::1" from "[::1]:80".
std::string AddressOf(absl::string_view end);

}  // namespace torchbpf
