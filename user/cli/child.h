// Starting a program as the user who ran sudo.
#pragma once

#include <sys/types.h>

#include <csignal>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/files.h"
#include "base/identity.h"

namespace torchbpf {

struct User {
  uid_t uid = 0;
  gid_t gid = 0;
};

// Nothing unless we are root by way of sudo.
std::optional<User> InvokingUser();

// That user, with their groups and their home.
std::optional<Identity> InvokingIdentity();

// What a shell makes of a status from wait().
int ShellStatus(int status);

// A child that waits before its exec, so that we can attach first. It exits by itself if it is never released.
class Child {
 public:
  // `output` becomes its standard output, and `mask` its blocked signals. Must be called while we have one thread.
  static absl::StatusOr<Child> Start(const std::vector<std::string>& command, int output = STDOUT_FILENO,
                                     const sigset_t* mask = nullptr);

  int pid() const { return pid_; }
  void Release();

  // As a shell gives it. Nothing while it runs, unless `block`.
  std::optional<int> ExitStatus(bool block = false);

 private:
  int pid_ = 0;
  UniqueFd gate_;
  std::optional<int> status_;
};

}  // namespace torchbpf
