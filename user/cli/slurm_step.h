// Runs one command on many nodes as a single step of Slurm's, which fans it out and labels each node's output.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "base/subprocess.h"

namespace torchbpf {

using OnAnswer = std::function<void(const std::string& node, const std::string& output)>;

// `srun` is that command with the options that choose the nodes. A node that cannot run `command`'s program runs
// `other_program` instead. Each node on which it ends is passed on at once, with its output as one line. The limit
// on output is for each node. DeadlineExceeded means that the step ran, and that the other nodes did not answer in
// time.
absl::Status RunStep(std::vector<std::string> srun, const std::vector<std::string>& command,
                     const std::string& other_program, const Limits& limits, const OnAnswer& on_answer);

}  // namespace torchbpf
