#include "cli/child.h"

#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <cerrno>
#include <cstdlib>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "cli/console.h"
#include "host/accounts.h"

namespace torchbpf {
namespace {

constexpr int kCannotExecute = 126;
constexpr int kNotFound = 127;
constexpr int kSignalled = 128;

bool Become(Identity& user) {
  for (std::string& variable : user.variables) putenv(variable.data());
  return user.Assume();
}

[[noreturn]] void RunChild(std::vector<std::string> command, int gate, int output, const sigset_t* mask) {
  char go = 0;
  if (read(gate, &go, 1) != 1) _exit(kCannotExecute);
  std::optional<Identity> user = InvokingIdentity();
  if (user && !Become(*user)) {
    Say(absl::StrCat("cannot become user ", user->uid, " to run the job: ", ErrnoStatus(errno).message()));
    _exit(kCannotExecute);
  }
  dup2(output, STDOUT_FILENO);
  if (mask != nullptr) sigprocmask(SIG_SETMASK, mask, nullptr);
  std::vector<char*> arguments(command.size() + 1);
  for (size_t i = 0; i < command.size(); ++i) arguments[i] = command[i].data();
  execvp(arguments[0], arguments.data());
  const int error = errno;
  Say(absl::StrCat("cannot run ", command[0], ": ", ErrnoStatus(error).message(),
                   ". sudo resets PATH, so give the program's full path."));
  _exit(error == ENOENT ? kNotFound : kCannotExecute);
}

}  // namespace

std::optional<User> InvokingUser() {
  const char* uid = std::getenv("SUDO_UID");
  const char* gid = std::getenv("SUDO_GID");
  User user;
  if (geteuid() != 0 || uid == nullptr || gid == nullptr || !absl::SimpleAtoi(uid, &user.uid) ||
      !absl::SimpleAtoi(gid, &user.gid)) {
    return std::nullopt;
  }
  return user;
}

std::optional<Identity> InvokingIdentity() {
  const std::optional<User> user = InvokingUser();
  if (!user) return std::nullopt;
  const std::optional<Account> account = FindAccount(user->uid);
  if (!account) return Identity{user->uid, user->gid};
  return Identity{user->uid,
                  user->gid,
                  GroupsOf(*account),
                  {"HOME=" + account->home, "USER=" + account->name, "LOGNAME=" + account->name}};
}

absl::StatusOr<Child> Child::Start(const std::vector<std::string>& command, int output, const sigset_t* mask) {
  std::array<int, 2> ends{};
  Child child;
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0 || (child.pid_ = fork()) < 0) {
    return absl::ResourceExhaustedError(absl::StrCat("cannot start a process: ", ErrnoStatus(errno).message()));
  }
  close(ends.at(child.pid_ == 0 ? 1 : 0));
  if (child.pid_ == 0) RunChild(command, ends[0], output, mask);
  child.gate_ = UniqueFd(ends[1]);
  return child;
}

void Child::Release() {
  send(gate_.get(), "g", 1, MSG_NOSIGNAL);
  gate_ = {};
}

int ShellStatus(int status) { return WIFSIGNALED(status) ? kSignalled + WTERMSIG(status) : WEXITSTATUS(status); }

std::optional<int> Child::ExitStatus(bool block) {
  if (int status = 0; !status_ && waitpid(pid_, &status, block ? 0 : WNOHANG) > 0) status_ = ShellStatus(status);
  return status_;
}

}  // namespace torchbpf
