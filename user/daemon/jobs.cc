#include "daemon/jobs.h"

#include <pwd.h>

#include <algorithm>
#include <array>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "process/procfs.h"
#include "snapshot/subset.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxTableSize = 1 << 16;
constexpr size_t kMaxLabelSize = 256;
constexpr size_t kPodUidSize = 36;

std::string UserName(uid_t uid) {
  passwd account{};
  passwd* found = nullptr;
  std::array<char, 4096> buffer{};
  getpwuid_r(uid, &account, buffer.data(), buffer.size(), &found);
  return found != nullptr ? found->pw_name : std::to_string(uid);
}

// They come from the kernel and not from the environment, which a job can set to anything.
JobLabels LabelsOf(const std::string& id, int pid) {
  JobLabels labels{id};
  if (const std::optional<TaskStatus> status = ReadStatus(pid)) labels.user = UserName(status->uid);
  AddCgroupLabels(ReadFile(ProcPath(pid, "cgroup"), kMaxTableSize).value_or(""), labels);
  return labels;
}

}  // namespace

// Each line reads "number:controllers:path".
void AddCgroupLabels(absl::string_view table, JobLabels& labels) {
  for (const absl::string_view line : absl::StrSplit(table, '\n')) {
    const std::vector<absl::string_view> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() < 3) continue;
    const absl::string_view path = fields[2];
    if (path.size() > labels.cgroup.size()) labels.cgroup = std::string(path.substr(0, kMaxLabelSize));
    for (absl::string_view part : absl::StrSplit(path, '/')) {
      if (absl::StrContains(path, "slurm") && absl::ConsumePrefix(&part, "job_") &&
          std::ranges::all_of(part, absl::ascii_isdigit)) {
        labels.slurm_job = std::string(part.substr(0, kMaxLabelSize));
      }
      const absl::string_view pod = absl::StripSuffix(part, ".slice");
      if (pod.size() >= kPodUidSize + 3 && pod.substr(pod.size() - kPodUidSize - 3, 3) == "pod") {
        labels.pod = absl::StrReplaceAll(pod.substr(pod.size() - kPodUidSize), {{"_", "-"}});
      }
    }
  }
}

void Jobs::Update(const Look& look) {
  std::map<std::string, WatchedJob> jobs;
  std::map<int, std::pair<Nanos, std::string>> ids;
  for (const std::vector<const Process*>& processes : JobsIn(look)) {
    if (std::ranges::all_of(processes, &Process::zombie)) continue;
    const auto known = std::ranges::find_if(processes, [&](const Process* process) {
      return ids_.contains(process->pid) && ids_.at(process->pid).first == process->start_ns;
    });
    const std::string id = known != processes.end() ? ids_.at((*known)->pid).second : absl::StrCat(processes[0]->pid);
    WatchedJob& job = jobs[id];
    if (job.pids.empty()) job.labels = known != processes.end() ? jobs_.at(id).labels : LabelsOf(id, processes[0]->pid);
    for (const Process* process : processes) {
      job.pids.insert(process->pid);
      ids[process->pid] = {process->start_ns, id};
    }
  }
  jobs_ = std::move(jobs);
  ids_ = std::move(ids);
}

const WatchedJob* Jobs::Of(int pid) const { return ids_.contains(pid) ? &jobs_.at(ids_.at(pid).second) : nullptr; }

}  // namespace torchbpf
