#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "cli/console.h"
#include "cli/observe.h"
#include "host/procfs.h"
#include "snapshot/snapshot_file.h"
#include "snapshot/subset.h"

namespace torchbpf {
namespace {

constexpr int kMaxAncestors = 64;

// A launcher that has not loaded PyTorch is not watched, but its ranks are.
bool DescendsFrom(int pid, int ancestor) {
  for (int depth = 0; pid > 0 && pid != ancestor && depth < kMaxAncestors; ++depth) {
    pid = ReadStatus(pid).value_or(TaskStatus{}).parent_pid;
  }
  return pid == ancestor;
}

}  // namespace

absl::StatusOr<Snapshot> ObserveThroughDaemon(const CaptureOptions& options) {
  const absl::StatusOr<std::string> answer = AskDaemon(options.socket);
  if (absl::IsUnavailable(answer.status())) {
    Say("the daemon at " + options.socket + " does not answer; doing without it");
  }
  if (!answer.ok()) return answer.status();
  const absl::Status none = absl::NotFoundError("the daemon watches no such job of yours");
  if (absl::StripAsciiWhitespace(*answer).empty()) return none;
  absl::StatusOr<Snapshot> snapshot = ParseSnapshot(*answer);
  if (!snapshot.ok()) {
    return absl::DataLossError(absl::StrCat("cannot read the daemon's answer: ", snapshot.status().message()));
  }
  snapshot->threshold_ns = options.threshold;

  std::set<int> pids;
  const auto wanted = [&](const Process* process) {
    return options.pids.empty() || std::ranges::any_of(options.pids, [&](int id) {
             return DescendsFrom(process->pid, ResolvePid(id).value_or(id));
           });
  };
  for (const std::vector<const Process*>& job : JobsIn(snapshot->looks.back())) {
    if (std::ranges::none_of(job, wanted)) continue;
    for (const Process* process : job) pids.insert(process->pid);
  }
  Snapshot part = Subset(*snapshot, pids);
  if (part.looks.size() < 2) return none;
  Say("this is from the daemon at " + options.socket);
  return part;
}

}  // namespace torchbpf
