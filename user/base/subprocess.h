#pragma once

#include <array>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/identity.h"
#include "torchbpf/snapshot.h"

namespace torchbpf {

struct SpawnOptions {
  std::array<int, 3> streams = {-1, -1, -1};  // Its standard input, output and error. -1 leaves it ours.
  std::vector<std::string> variables;         // They are added to our own, and replace them.
  bool own_session = false;
  int fourth_stream = -1;        // Its descriptor 3, if any.
  std::optional<Identity> user;  // With one, the program needs its whole path, and exits with 126 if it cannot start.
};

// Starts a program from PATH in a process group of its own, with no signal blocked or ignored. Returns its pid.
absl::StatusOr<int> Spawn(std::vector<std::string> command, SpawnOptions options);

struct Limits {
  Nanos time = 10 * kSecond;
  size_t output = 1 << 20;
  std::function<bool()> cancelled = [] { return false; };
  // If it is set, it gets each line of the output as that comes, and `output` is the limit for one.
  std::function<void(absl::string_view line)> on_line;
};

// Runs a program from PATH, with no input and no terminal, and returns its standard output. If it fails, the message is
// the end of its standard error. Past a limit, it is ended with all that it started. Any thread may call this.
absl::StatusOr<std::string> OutputOf(const std::vector<std::string>& command, const Limits& limits = {});

}  // namespace torchbpf
