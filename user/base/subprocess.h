#pragma once

#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "torchbpf/snapshot.h"

namespace torchbpf {

struct Limits {
  Nanos time = 10 * kSecond;
  size_t output = 1 << 20;
  std::function<bool()> cancelled = [] { return false; };
};

// Runs a program from PATH, with no input and no terminal, and returns its standard output. If it fails, the message is
// the end of its standard error. Past a limit, it is ended with all that it started. Any thread may call this.
absl::StatusOr<std::string> OutputOf(std::vector<std::string> command, const Limits& limits = {});

}  // namespace torchbpf
