#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "daemon/owners_socket.h"
#include "host/capturer.h"
#include "host/procfs.h"
#include "snapshot/snapshot_file.h"
#include "snapshot/subset.h"
#include "torchbpf/engine.h"

namespace torchbpf::engine {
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

std::string DefaultSocket() { return kDefaultSocket; }

absl::StatusOr<Snapshot> ObserveThroughDaemon(const JobOptions& job, const Hooks& hooks) {
  if (job.user_code.rules) return absl::NotFoundError("the daemon reads jobs by its own rules");
  if (job.user_code.locals) return absl::NotFoundError("the daemon reads no locals");
  const absl::StatusOr<std::string> answer = AskDaemon(job.socket);
  if (absl::IsUnavailable(answer.status())) {
    hooks.on_note("the daemon at " + job.socket + " does not answer; doing without it");
  }
  if (!answer.ok()) return answer.status();
  const absl::Status none = absl::NotFoundError("the daemon watches no such job of yours");
  if (absl::StripAsciiWhitespace(*answer).empty()) return none;
  absl::StatusOr<Snapshot> snapshot = ParseSnapshot(*answer);
  if (!snapshot.ok()) {
    return absl::DataLossError(absl::StrCat("cannot read the daemon's answer: ", snapshot.status().message()));
  }
  snapshot->threshold_ns = job.threshold;

  std::set<int> pids;
  const auto wanted = [&](const Process* process) {
    return job.pids.empty() || std::ranges::any_of(job.pids, [&](int id) {
             return DescendsFrom(process->pid, ResolvePid(id).value_or(id));
           });
  };
  for (const std::vector<const Process*>& processes : JobsIn(snapshot->inspections.back())) {
    if (std::ranges::none_of(processes, wanted)) continue;
    for (const Process* process : processes) pids.insert(process->pid);
  }
  Snapshot part = Subset(*snapshot, pids);
  if (part.inspections.size() < 2) return none;
  hooks.on_note("this is from the daemon at " + job.socket);
  return part;
}

}  // namespace torchbpf::engine
