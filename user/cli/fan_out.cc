#include "cli/fan_out.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/time.h"

namespace torchbpf {
namespace {

// Slurm keeps trying to start a step that needs a node which is down. The other nodes can then still be asked singly.
constexpr Nanos kTimeToStart = 10 * kSecond;
constexpr size_t kMaxConnections = 1024;  // Each is an ssh on this host, unless ClusterShell has gateways.
constexpr const char* kFirstLine = "torchbpf-begins";
constexpr const char* kLastLine = "torchbpf-done";

}  // namespace

FanOut SlurmStep(std::vector<std::string> srun) {
  // One node's failure must not end the others, whatever the cluster's defaults are.
  srun.insert(srun.end(), {"--ntasks-per-node=1", "--label", "--kill-on-bad-exit=0", "--wait=0", "--no-kill"});
  return {.launcher = std::move(srun), .time_to_start = kTimeToStart};
}

std::optional<FanOut> ParallelSsh(const std::vector<std::string>& hosts) {
  FanOut fan_out{.through_shell = true, .rounds = static_cast<int>((hosts.size() - 1) / kMaxConnections + 1)};
  if (OutputOf({"clush", "--version"}).ok()) {
    fan_out.launcher = {"clush", "--nostdin", "--color=never"};
  } else if (OutputOf({"pdsh", "-V"}).ok()) {
    fan_out.launcher = {"pdsh", "-R", "ssh"};
  } else {
    return std::nullopt;
  }
  fan_out.launcher.push_back(absl::StrCat("-f", std::min(hosts.size(), kMaxConnections)));
  for (const std::string& host : hosts) fan_out.launcher.push_back("-w" + host);
  return fan_out;
}

absl::Status RunOnAll(const FanOut& fan_out, const std::vector<std::string>& command, const std::string& other_program,
                      const Limits& limits, const OnAnswer& on_answer) {
  // These tools break or drop long lines, and recode text. Slurm's labels are numbers, so there a node gives its name.
  const std::string script = absl::StrCat(
      "echo ", kFirstLine, fan_out.through_shell ? "" : "$SLURMD_NODENAME",
      R"(; program=$1; shift; [ -x "$program" ] || program=$0; "$program" "$@" | base64 -w 8000; echo )", kLastLine);
  std::vector<std::string> whole = fan_out.launcher;
  whole.insert(whole.end(), {"/bin/sh", "-c", fan_out.through_shell ? "'" + script + "'" : script, other_program});
  std::ranges::copy(command, std::back_inserter(whole));

  struct Task {
    std::string host;
    std::string output;
  };
  absl::flat_hash_map<std::string, Task> tasks;  // By label.
  Limits all = limits;
  all.time *= fan_out.rounds;
  const Nanos start = MonotonicNow();
  all.cancelled = [&] {
    return limits.cancelled() ||
           (tasks.empty() && fan_out.time_to_start > 0 && MonotonicNow() - start > fan_out.time_to_start);
  };
  all.on_line = [&](absl::string_view line) {
    const std::pair<absl::string_view, absl::string_view> parts = absl::StrSplit(line, absl::MaxSplits(": ", 1));
    const absl::string_view label = absl::StripLeadingAsciiWhitespace(parts.first);
    absl::string_view text = parts.second;
    const auto task = tasks.find(label);
    if (task == tasks.end()) {
      // What comes before is a login script's.
      if (absl::ConsumePrefix(&text, kFirstLine)) tasks[label].host = std::string(text.empty() ? label : text);
      return;
    }
    auto& [host, output] = task->second;
    if (output.size() > limits.output) return;
    if (text != kLastLine) {
      absl::StrAppend(&output, text);
    } else if (std::string answer; absl::Base64Unescape(std::exchange(output, {}), &answer)) {
      on_answer(host, answer);
    }
  };
  const absl::Status status = OutputOf(whole, all).status();
  return absl::IsDeadlineExceeded(status) && tasks.empty() ? absl::UnavailableError(status.message()) : status;
}

}  // namespace torchbpf
