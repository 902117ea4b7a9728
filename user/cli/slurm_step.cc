#include "cli/slurm_step.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/time.h"

namespace torchbpf {
namespace {

// Slurm keeps trying to start a step that needs a node which is down. The other nodes can then still be asked singly.
constexpr Nanos kTimeToStart = 10 * kSecond;
constexpr const char* kLastLine = "torchbpf-done";

}  // namespace

absl::Status RunStep(std::vector<std::string> srun, const std::vector<std::string>& command,
                     const std::string& other_program, const Limits& limits, const OnAnswer& on_answer) {
  const std::string script = absl::StrCat(
      R"(echo "$SLURMD_NODENAME"; program=$1; shift; [ -x "$program" ] || program=$0; "$program" "$@"; echo; echo )",
      kLastLine);
  // One node's failure must not end the others, whatever the cluster's defaults are.
  srun.insert(srun.end(), {"--ntasks-per-node=1", "--label", "--kill-on-bad-exit=0", "--wait=0", "--no-kill", "/bin/sh",
                           "-c", script, other_program});
  std::ranges::copy(command, std::back_inserter(srun));

  struct Task {
    std::string node;
    std::string output;
  };
  absl::flat_hash_map<std::string, Task> tasks;  // By label.
  Limits step = limits;
  const Nanos start = MonotonicNow();
  step.cancelled = [&] { return limits.cancelled() || (tasks.empty() && MonotonicNow() - start > kTimeToStart); };
  // Slurm breaks a long line into several, each with the label.
  step.on_line = [&](absl::string_view line) {
    const std::pair<absl::string_view, absl::string_view> parts = absl::StrSplit(line, absl::MaxSplits(": ", 1));
    const auto& [label, text] = parts;
    const absl::string_view number = absl::StripLeadingAsciiWhitespace(label);
    if (number.empty() || !absl::ascii_isdigit(number.back())) return;
    Task& task = tasks[number];
    if (task.node.empty()) {
      task.node = std::string(text);
    } else if (text == kLastLine && task.output.size() <= limits.output) {
      on_answer(task.node, std::exchange(task.output, {}) + "\n");
    } else if (task.output.size() <= limits.output) {
      absl::StrAppend(&task.output, text);
    }
  };
  const absl::Status status = OutputOf(srun, step).status();
  return absl::IsDeadlineExceeded(status) && tasks.empty() ? absl::UnavailableError(status.message()) : status;
}

}  // namespace torchbpf
