#include "target/slurm_steps.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "target/other_processes.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxTitleSize = 4096;
constexpr size_t kMaxStepDaemons = 16;
constexpr int kMaxLevelsBelowStep = 64;

// It runs as root, under a title such as "slurmstepd: [77.0]".
std::string JobInTitle(Target& target, int pid, const TaskStatus& status) {
  if (status.uid != 0 || target.ReadKernelFile(ProcPath(pid, "comm"), kMaxTitleSize) != "slurmstepd\n") return "";
  const std::string text = target.ReadKernelFile(ProcPath(pid, "cmdline"), kMaxTitleSize);
  absl::string_view title = text;
  uint32_t job = 0;
  const bool valid =
      absl::ConsumePrefix(&title, "slurmstepd: [") && absl::SimpleAtoi(title.substr(0, title.find('.')), &job);
  return valid ? absl::StrCat(job) : "";
}

// From 26.05 a job's cgroup is named by a SLUID, which does not contain its number: a task is in
// slurmstepd.scope/sEKNKTV3WPV500/step_0/user/task_0, and its slurmstepd in step_0/slurm.
std::string JobByCgroupOfStep(Target& target, absl::string_view table) {
  for (absl::string_view path : absl::StrSplit(table, '\n')) {
    const size_t scope = absl::ConsumePrefix(&path, "0::") ? path.find("slurmstepd.scope/") : std::string::npos;
    const size_t step = path.find("/step_", scope);
    if (step == std::string::npos) continue;
    const std::string members = target.ReadKernelFile(
        absl::StrCat("/sys/fs/cgroup", path.substr(0, path.find('/', step + 1)), "/slurm/cgroup.procs"), kMaxTitleSize);
    for (const absl::string_view member : absl::StrSplit(members, absl::MaxSplits('\n', kMaxStepDaemons))) {
      int pid = 0;
      const std::optional<TaskStatus> status = absl::SimpleAtoi(member, &pid) ? StatusOf(target, pid) : std::nullopt;
      if (std::string job = status ? JobInTitle(target, pid, *status) : ""; !job.empty()) return job;
    }
  }
  return "";
}

std::string JobByAncestors(Target& target, int pid) {
  for (int level = 0; level < kMaxLevelsBelowStep && pid > 1; ++level) {
    const std::optional<TaskStatus> status = StatusOf(target, pid);
    if (!status) break;
    if (std::string job = JobInTitle(target, pid, *status); !job.empty()) return job;
    pid = status->parent_pid;
  }
  return "";
}

}  // namespace

std::string SlurmJobOfStep(Target& target, int pid) {
  const std::string table = target.ReadKernelFile(ProcPath(pid, "cgroup"), kMaxCgroupTableSize);
  JobLabels labels;
  AddCgroupLabels(table, labels);
  if (labels.slurm_job.empty()) labels.slurm_job = JobByCgroupOfStep(target, table);
  return labels.slurm_job.empty() ? JobByAncestors(target, pid) : labels.slurm_job;
}

}  // namespace torchbpf
