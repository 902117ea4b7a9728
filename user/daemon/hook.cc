#include "daemon/hook.h"

#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <array>
#include <csignal>

#include "absl/strings/str_cat.h"
#include "base/files.h"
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
  std::vector<char*> environment;
  environment.reserve(variables.size());
  for (std::string& variable : variables) environment.push_back(variable.data());
  for (char** variable = environ; *variable != nullptr; ++variable) environment.push_back(*variable);
  environment.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, file.get(), STDIN_FILENO);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t all;
  sigfillset(&all);
  posix_spawnattr_setsigdefault(&attributes, &all);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGDEF);
  std::string shell = "/bin/sh";
  std::string flag = "-c";
  const std::array<char*, 4> arguments = {shell.data(), flag.data(), command_.data(), nullptr};
  pid_t pid = 0;
  const int error = posix_spawn(&pid, shell.c_str(), &actions, &attributes, arguments.data(), environment.data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) return ErrnoStatus(error);
  deadlines_[pid] = MonotonicNow() + kTimeLimit;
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
