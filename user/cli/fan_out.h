// Runs one command on many hosts through a tool of the cluster's, which fans it out and labels each host's output.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "base/subprocess.h"

namespace torchbpf {

struct FanOut {
  std::vector<std::string> launcher;  // The tool, with the options that choose the hosts.
  bool through_shell = false;         // It hands the command to each host's shell, as ssh does.
  Nanos time_to_start = 0;            // For the first host. 0 is no limit.
  int rounds = 1;                     // In which it gets through the hosts.
};

// As a single step. `srun` is that command with the options that choose the nodes.
FanOut SlurmStep(std::vector<std::string> srun);

// By ClusterShell, or else by pdsh. Nothing if neither is installed.
std::optional<FanOut> ParallelSsh(const std::vector<std::string>& hosts);

using OnAnswer = std::function<void(const std::string& host, const std::string& output)>;

// A host that cannot run `command`'s program runs `other_program` instead. No word of these may need quoting. Each host
// on which it ends is passed on at once. `limits` are those of one host. DeadlineExceeded means that some hosts have
// begun, and that the others did not answer in time.
absl::Status RunOnAll(const FanOut& fan_out, const std::vector<std::string>& command, const std::string& other_program,
                      const Limits& limits, const OnAnswer& on_answer);

}  // namespace torchbpf
