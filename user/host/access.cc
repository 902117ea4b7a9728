#include "host/access.h"

#include <fcntl.h>

#include "absl/strings/str_cat.h"
#include "host/accounts.h"
#include "host/procfs.h"
#include "kernel/requirements.h"

namespace torchbpf {

int PtraceScope() {
  const std::vector<int64_t> scope = NumbersOnLine(ReadFile("/proc/sys/kernel/yama/ptrace_scope", 64).value_or(""), "");
  return scope.empty() ? 0 : static_cast<int>(scope[0]);
}

// Opening a process's memory takes the same right as reading it, and reads nothing.
absl::Status CheckAccess(int pid) {
  const auto refused = [&](const char* entry) {
    return !UniqueFd(open(ProcPath(pid, entry).c_str(), O_RDONLY | O_CLOEXEC)) && (errno == EACCES || errno == EPERM);
  };
  const std::optional<TaskStatus> status = ReadStatus(pid);
  if (!status || status->zombie || !refused("mem")) return absl::OkStatus();
  const std::string as_root = geteuid() == 0 ? "give the container CAP_SYS_PTRACE (--cap-add SYS_PTRACE)"
                                             : absl::StrCat("run the same command as: ", SudoCommand(), " ...");
  const auto denial = [&](const auto&... words) {
    return absl::PermissionDeniedError(absl::StrCat("pid ", pid, " may not be read: ", words...));
  };
  if (status->uid != geteuid()) {
    const std::string owner = FindAccount(status->uid).value_or(Account{absl::StrCat("user ", status->uid)}).name;
    return denial("it belongs to ", owner, ". To read it, ", as_root);
  }
  // Yama leaves this file alone.
  if (refused("environ") || PtraceScope() == 0) {
    return denial("it has more privileges than torchbpf, or has made itself undumpable. To read it, ", as_root);
  }
  const std::string rule = absl::StrCat("this host has kernel.yama.ptrace_scope=", PtraceScope());
  if (PtraceScope() >= 3) return denial(rule, ", which lets no one read another process until the next boot");
  if (PtraceScope() == 2) return denial(rule, ", which lets only root read another process. To read it, ", as_root);
  return denial(rule, ", which lets a user read only the programs that torchbpf has started. For this job, ", as_root,
                " Next time, start it with 'torchbpf run -- COMMAND', or have each of its processes first call "
                "ctypes.CDLL(None).prctl(0x59616d61, ctypes.c_long(-1)), which lets your other processes read it");
}

}  // namespace torchbpf
