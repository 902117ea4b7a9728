// Runs the operator's --on-finding command, without ever waiting for it.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "torchbpf/snapshot.h"

namespace torchbpf {

class Hook {
 public:
  explicit Hook(std::string command) : command_(std::move(command)) {}

  // `variables` read "NAME=value", and are added to our own environment.
  absl::Status Start(absl::string_view input, std::vector<std::string> variables);

  // Ends those that have run too long. Returns a line for each that has failed.
  std::vector<std::string> Reap();

 private:
  std::string command_;
  std::map<int, Nanos> deadlines_;  // By pid.
};

}  // namespace torchbpf
