#include "host/cpu_limits.h"

#include <sched.h>

#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "host/procfs.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxDepth = 32;
constexpr size_t kMaxFileSize = 4096;

// Version 2 has the quota and the period in one file, and version 1 in two. "max" and -1 are no limit.
std::optional<double> CoresOf(const std::string& folder) {
  std::string text;
  for (const char* name : {"/cpu.max", "/cpu.cfs_quota_us", "/cpu.cfs_period_us"}) {
    text += ReadFile(folder + name, kMaxFileSize).value_or("");
  }
  const std::vector<std::string> words = absl::StrSplit(text, absl::ByAnyChar(" \n"), absl::SkipEmpty());
  double quota = 0;
  double period = 0;
  const bool limited = words.size() == 2 && absl::SimpleAtod(words[0], &quota) && absl::SimpleAtod(words[1], &period);
  return limited && quota > 0 && period > 0 ? std::optional(quota / period) : std::nullopt;
}

}  // namespace

std::map<std::string, CpuLimit> CpuLimitsOf(int pid) {
  std::map<std::string, CpuLimit> limits;
  const std::string table = ReadFile(ProcPath(pid, "cgroup"), kMaxCgroupTableSize).value_or("");
  for (const absl::string_view line : absl::StrSplit(table, '\n')) {
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3 || absl::StrContains(fields[2], "/..")) continue;
    if (!fields[1].empty() && !absl::StrContains("," + fields[1] + ",", ",cpu,")) continue;
    absl::string_view path = fields[2];
    for (size_t depth = 0; depth < kMaxDepth; ++depth, path = path.substr(0, path.rfind('/'))) {
      const std::string folder = absl::StrCat("/sys/fs/cgroup/", fields[1], path);
      const std::vector<int64_t> hits =
          NumbersOnLine(ReadFile(folder + "/cpu.stat", kMaxFileSize).value_or(""), "nr_throttled");
      if (const std::optional<double> cores = hits.empty() ? std::nullopt : CoresOf(folder)) {
        limits[absl::StrFormat("the limit of %.3g CPUs on cgroup %s", *cores, path.empty() ? "/" : path)] = {*cores,
                                                                                                             hits[0]};
      }
      if (path.empty()) break;
    }
  }
  return limits;
}

void AddAllowedCpus(int tid, std::set<int>& cpus) {
  cpu_set_t allowed;
  if (sched_getaffinity(tid, sizeof allowed, &allowed) != 0) return;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &allowed)) cpus.insert(cpu);
  }
}

}  // namespace torchbpf
