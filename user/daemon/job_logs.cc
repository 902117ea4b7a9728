#include "daemon/job_logs.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "host/path_in_root.h"
#include "host/procfs.h"
#include "host/timed_reads.h"
#include "monitor/timing.h"
#include "runtimes/cpython/crash.h"

namespace torchbpf {
namespace {

constexpr off_t kEndOfLogSize = 64 << 10;

std::string MountsOf(int pid) { return ReadLink(ProcPath(pid, "ns/mnt")); }

// As `user`, and inside the root of a process that is still there.
std::string ReadEndOfLog(int pid, const TaskStatus& user, const std::string& path) {
  const auto start_in = [](int file) { return std::max<off_t>(lseek(file, 0, SEEK_END) - kEndOfLogSize, 0); };
  const UniqueFd copy = ReaderProcess::Run({pid, path, absl::StrCat("logs of ", user.uid)}, [&](ReaderProcess& reader) {
    const UniqueFd root(open(ProcPath(pid, "root").c_str(), O_PATH | O_CLOEXEC));
    if (!root || !reader.Become(user, ProcPath(pid, "ns/user"))) return false;
    const UniqueFd file = ReopenRegular(FindInRoot(root, path));
    return file && reader.Copy(file.get(), start_in(file.get()), kEndOfLogSize);
  });
  std::string text(kEndOfLogSize, '\0');
  text.resize(copy ? std::max<ssize_t>(pread(copy.get(), text.data(), text.size(), start_in(copy.get())), 0) : 0);
  return text;
}

}  // namespace

void JobLogs::Update(const Inspection& inspection, const Jobs& jobs) {
  std::map<int, int> parents;
  for (const Process& process : inspection.processes) parents[process.pid] = process.parent_pid;
  for (const Process& process : inspection.processes) {
    const WatchedJob* job = jobs.Of(process.pid);
    const std::string path = ReadLink(ProcPath(process.pid, "fd/2"));
    if (job == nullptr || path.empty()) continue;  // One that is exiting keeps the log that it had.
    const bool is_file = absl::StartsWith(path, "/") && !absl::StartsWith(path, "/dev/");
    // The job's user gets to read the error, so the process must not have other rights than theirs.
    const std::optional<TaskStatus> user =
        is_file && (job->uid == 0 || process.owner == job->uid) ? ReadStatus(process.pid) : std::nullopt;
    if (user && user->uid == job->uid) {
      logs_[process.pid] = {path, *user, MountsOf(process.pid), parents[job->first_pid], inspection.time_ns};
    } else {
      logs_.erase(process.pid);
    }
  }
  std::erase_if(logs_, [&](const auto& log) { return last_inspection_ - log.second.seen_at > timing::kJobDiesWithin; });
  last_inspection_ = inspection.time_ns;
}

std::string JobLogs::LastError(const Exit& exit) const {
  const auto found = logs_.find(exit.pid);
  if (found == logs_.end() || !python::LeavesAnError(exit.ending)) return "";
  const Log& log = found->second;
  for (const int pid : {log.user.parent_pid, log.outer_pid, 1}) {
    if (!log.mounts.empty() && MountsOf(pid) == log.mounts) {
      return python::LastErrorInLog(ReadEndOfLog(pid, log.user, log.path), exit);
    }
  }
  return "";
}

}  // namespace torchbpf
