// Runs the --on-finding command, without ever waiting for it. None of them outlives us.
#pragma once

#include <deque>
#include <list>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "base/files.h"
#include "base/identity.h"
#include "torchbpf/finding.h"

namespace torchbpf {

struct HookOptions {
  std::string command;           // Empty for none.
  bool json = true;              // The format of the report that it is given.
  std::optional<Identity> user;  // To run it as, in place of us.
  int output = -1;               // Its standard output, unless that is ours.
};

class Hook {
 public:
  static constexpr Nanos kTimeLimit = 60 * kSecond;

  explicit Hook(HookOptions options) : options_(std::move(options)) {}

  // It runs when its turn comes. `incident` is the path of the evidence.
  void Add(const Report& report, FindingKind kind, const std::string& incident);
  bool wanted() const { return !options_.command.empty(); }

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

  HookOptions options_;
  std::deque<Call> queue_;
  std::list<Run> runs_;
  bool cannot_start_ = false;
};

}  // namespace torchbpf
