#include "cli/job_ender.h"

#include <fcntl.h>
#include <sys/syscall.h>

#include <csignal>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "base/files.h"
#include "base/time.h"
#include "host/task_text.h"
#include "host/timed_reads.h"

namespace torchbpf {
namespace {

constexpr Nanos kKilledWithin = 10 * kSecond;
constexpr size_t kMaxProcessesOfHost = 1 << 22;
constexpr size_t kMaxEnvironmentSize = 1 << 24;

std::optional<TaskStat> StatOf(int pid) { return ParseStat(ReadTaskFile(pid, pid, "stat")); }

bool Lists(const std::map<int, Nanos>& processes, int pid, Nanos start) {
  return processes.contains(pid) && processes.at(pid) == start;
}

// A process whose main thread has exited looks like a zombie, though its other threads go on.
bool IsAlive(int pid, const TaskStat& stat) {
  return stat.state != 'Z' || NumberedEntries(ProcPath(pid, "task"), 2).size() > 1;
}

}  // namespace

JobEnder::JobEnder(const std::vector<int>& pids, const std::string& mark)
    : variable_(absl::StrCat(kMarkOfTheJob, "=", mark)), began_at_(MonotonicNow()) {
  for (const int pid : pids) {
    if (const std::optional<TaskStat> stat = StatOf(pid)) own_[pid] = stat->since_boot;
  }
  // Parents come first, so that a launcher does not start its workers again. A stopped process acts on no SIGTERM.
  const std::vector<int> processes = FindProcesses();
  for (const int number : {SIGTERM, SIGCONT}) {
    for (const int pid : processes) Signal(pid, number);
  }
}

bool JobEnder::IsTheJobs(int child, Nanos start) {
  if (Lists(own_, child, start)) return true;
  if (Lists(strangers_, child, start)) return false;
  const std::string environment = ReadMemoryFile(ProcPath(child, "environ"), kMaxEnvironmentSize).value_or("");
  if (absl::StrContains(environment, variable_)) return true;
  strangers_[child] = start;
  return false;
}

std::vector<int> JobEnder::FindProcesses() {
  std::multimap<int, std::pair<int, TaskStat>> by_parent;
  for (const int pid : NumberedEntries("/proc", kMaxProcessesOfHost)) {
    if (const std::optional<TaskStat> stat = StatOf(pid)) by_parent.emplace(stat->parent_pid, std::pair(pid, *stat));
  }
  std::vector<int> parents = {getpid()};
  std::vector<int> alive;
  for (size_t i = 0; i < parents.size(); ++i) {
    while (const auto child = by_parent.extract(parents[i])) {
      const auto& [pid, stat] = child.mapped();
      if (i == 0 && !IsTheJobs(pid, stat.since_boot)) continue;
      own_[pid] = stat.since_boot;
      parents.push_back(pid);
      if (IsAlive(pid, stat)) alive.push_back(pid);
    }
  }
  return alive;
}

// The descriptor names one process for good. Kernels before 5.1 cannot signal through it.
void JobEnder::Signal(int pid, int number) const {
  const UniqueFd process(open(ProcPath(pid, "").c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  const std::optional<TaskStat> stat = StatOf(pid);
  if (!stat || !Lists(own_, pid, stat->since_boot)) return;
  if (syscall(SYS_pidfd_send_signal, process.get(), number, nullptr, 0) != 0 && errno != ESRCH) kill(pid, number);
}

std::vector<int> JobEnder::Update() {
  std::vector<int> processes = FindProcesses();
  if (MonotonicNow() - began_at_ < kGrace) return processes;
  for (const int pid : processes) Signal(pid, SIGKILL);
  return processes;
}

bool JobEnder::is_overdue() const { return MonotonicNow() - began_at_ > kGrace + kKilledWithin; }

}  // namespace torchbpf
