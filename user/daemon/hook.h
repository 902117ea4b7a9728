// Runs the operator's --on-finding command, without ever waiting for it. None of them outlives the daemon.
#pragma once

#include <deque>
#include <list>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "base/files.h"
#include "torchbpf/snapshot.h"

namespace torchbpf {

class Hook {
 public:
  explicit Hook(std::string command) : command_(std::move(command)) {}

  bool wanted() const { return !command_.empty(); }

  // It runs when its turn comes. `variables` read "NAME=value", and are added to our own environment.
  void Add(std::string input, std::vector<std::string> variables);

  // Ends those that have run too long, and starts those that there is room for. Returns a line for each failure.
  std::vector<std::string> Advance();

  size_t waiting() const { return queue_.size(); }
  size_t running() const;

 private:
  struct Call {
    std::string input;
    std::vector<std::string> variables;
  };
  struct Run {
    int pid = 0;  // 0 once it has ended, though what it started in the background may go on.
    Nanos deadline = 0;
    UniqueFd pipe;  // Its process group is killed when this closes.
  };

  absl::Status Start(const Call& call);

  std::string command_;
  std::deque<Call> queue_;
  std::list<Run> runs_;
  bool cannot_start_ = false;
};

}  // namespace torchbpf
