#include "daemon/hook.h"

#include <sys/mman.h>
#include <sys/wait.h>

#include <csignal>

#include "absl/strings/str_cat.h"
#include "base/files.h"
#include "base/subprocess.h"
#include "base/time.h"
#include "runtimes/owners.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxRunning = 16;
constexpr Nanos kTimeLimit = 60 * kSecond;

}  // namespace

absl::Status Hook::Start(absl::string_view input, std::vector<std::string> variables) {
  if (command_.empty()) return absl::OkStatus();
  if (deadlines_.size() == kMaxRunning) return absl::ResourceExhaustedError("too many earlier ones are still running");
  // A file and not a pipe, so that a command which does not read cannot block us.
  const UniqueFd file(memfd_create("report", MFD_CLOEXEC));
  if (!file || !WriteAll(file.get(), input).ok() || lseek(file.get(), 0, SEEK_SET) != 0) return ErrnoStatus(errno);
  const absl::StatusOr<int> pid = Spawn({"/bin/sh", "-c", command_}, {{file.get(), -1, -1}, std::move(variables)});
  if (!pid.ok()) return pid.status();
  deadlines_[*pid] = MonotonicNow() + kTimeLimit;
  return absl::OkStatus();
}

std::vector<std::string> Hook::Reap() {
  std::vector<std::string> failures;
  std::erase_if(deadlines_, [&](const auto& child) {
    const bool late = MonotonicNow() > child.second;
    if (late) kill(-child.first, SIGKILL);
    int status = 0;
    if (waitpid(child.first, &status, WNOHANG) == 0) return false;
    if (status != 0) failures.push_back(late ? "was ended after " + FormatDuration(kTimeLimit) : DescribeExit(status));
    return true;
  });
  return failures;
}

}  // namespace torchbpf
