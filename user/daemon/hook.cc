#include "daemon/hook.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "absl/strings/str_cat.h"
#include "base/endings.h"
#include "base/subprocess.h"
#include "base/time.h"
#include "report/json.h"
#include "report/text.h"
#include "torchbpf/names.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxRunning = 16;
constexpr size_t kMaxGroups = 64;  // Each keeps one process for its minute, and the unit allows 256.
// The kernel closes the pipe however we end.
constexpr const char* kWrapper = R"((read -r line <&3; kill -s KILL 0) >/dev/null 2>&1 & exec /bin/sh -c "$1" 3<&-)";

}  // namespace

void Hook::Add(const Report& report, FindingKind kind, const std::string& incident) {
  if (!wanted()) return;
  const JobLabels job = report.job.value_or(JobLabels());
  queue_.push_back({options_.json ? RenderJson(report, false) : RenderText(report, {.version = true}),
                    {"TORCHBPF_INCIDENT=" + incident, absl::StrCat("TORCHBPF_KIND=", NameOf(kind)),
                     "TORCHBPF_JOB=" + job.id, "TORCHBPF_USER=" + job.user, "TORCHBPF_SLURM_JOB=" + job.slurm_job}});
}

size_t Hook::running() const { return runs_.size() - std::ranges::count(runs_, 0, &Run::pid); }

absl::Status Hook::Start(const Call& call) {
  // A file and not a pipe, so that a command which does not read cannot block us.
  const UniqueFd file(memfd_create("report", MFD_CLOEXEC));
  std::array<int, 2> ends{};
  if (!file || !WriteAll(file.get(), call.input).ok() || lseek(file.get(), 0, SEEK_SET) != 0 ||
      pipe2(ends.data(), O_CLOEXEC) != 0) {
    return ErrnoStatus(errno);
  }
  const UniqueFd theirs(ends[0]);
  UniqueFd ours(ends[1]);
  const absl::StatusOr<int> pid =
      Spawn({"/bin/sh", "-c", kWrapper, "sh", options_.command}, {.streams = {file.get(), options_.output, -1},
                                                                  .variables = call.variables,
                                                                  .fourth_stream = theirs.get(),
                                                                  .user = options_.user});
  if (pid.ok()) runs_.push_back({*pid, MonotonicNow() + kTimeLimit, std::move(ours)});
  return pid.status();
}

std::vector<std::string> Hook::Advance() {
  std::vector<std::string> failures;
  for (Run& run : runs_) {
    const bool late = MonotonicNow() > run.deadline;
    if (run.pid != 0 && late) kill(-run.pid, SIGKILL);
    int status = 0;
    if (run.pid == 0 || waitpid(run.pid, &status, WNOHANG) == 0) continue;
    run.pid = 0;
    if (status != 0) failures.push_back(late ? "was ended after " + FormatDuration(kTimeLimit) : DescribeExit(status));
  }
  runs_.remove_if(
      [&](const Run& run) { return run.pid == 0 && (MonotonicNow() > run.deadline || runs_.size() >= kMaxGroups); });
  for (; !queue_.empty() && running() < kMaxRunning; queue_.pop_front()) {
    const absl::Status status = Start(queue_.front());
    if (!std::exchange(cannot_start_, !status.ok()) && !status.ok()) {
      failures.push_back(absl::StrCat("could not be started, which will be tried again: ", status.message()));
    }
    if (!status.ok()) break;
  }
  return failures;
}

}  // namespace torchbpf
