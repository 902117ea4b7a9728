#include "process/cgroups.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "process/procfs.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxTableSize = 1 << 16;
constexpr size_t kMaxLabelSize = 256;
constexpr size_t kPodUidSize = 36;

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

void AddCgroupLabels(int pid, JobLabels& labels) {
  AddCgroupLabels(ReadFile(ProcPath(pid, "cgroup"), kMaxTableSize).value_or(""), labels);
}

}  // namespace torchbpf
