#include "kernel/requirements.h"

#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <array>

#include "absl/strings/str_cat.h"
#include "base/files.h"
#include "base/text.h"

namespace torchbpf {
namespace {

bool HasCapability(int capability) {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
  return syscall(SYS_capget, &header, sets.data()) == 0 &&
         (sets.at(CAP_TO_INDEX(capability)).effective & CAP_TO_MASK(capability)) != 0;
}

}  // namespace

std::string SudoCommand() {
  const std::string program = ReadLink("/proc/self/exe");
  return "sudo " +
         (program.empty() || IsOneOf(program, {"/usr/bin/torchbpf", "/usr/sbin/torchbpf"}) ? "torchbpf" : program);
}

absl::Status CheckPrivileges() {
  if (HasCapability(CAP_SYS_ADMIN) || (HasCapability(CAP_BPF) && HasCapability(CAP_PERFMON))) return absl::OkStatus();
  return absl::PermissionDeniedError(geteuid() == 0
                                         ? "this root user may not load BPF programs. In a container, add the "
                                           "capabilities BPF, PERFMON and SYS_PTRACE."
                                         : absl::StrCat("loading BPF programs needs root (", SudoCommand(), ")."));
}

absl::Status CheckBtf() {
  if (access("/sys/kernel/btf/vmlinux", R_OK) == 0) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "the kernel's type information (BTF) is missing: there is no /sys/kernel/btf/vmlinux. In a container, mount the "
      "host's /sys; otherwise boot a kernel built with CONFIG_DEBUG_INFO_BTF=y, as those of current distributions "
      "are.");
}

absl::Status ExplainRefusal(const absl::Status& refusal) {
  // That gives EINVAL, as a kernel does that is too old.
  if (absl::StrContains(ReadFile("/sys/kernel/security/lockdown", 256).value_or(""), "[confidentiality]")) {
    return absl::FailedPreconditionError(
        "the kernel is locked down, and lets no BPF program read its memory. Boot it with lockdown=integrity in place "
        "of lockdown=confidentiality.");
  }
  utsname host{};
  uname(&host);
  return absl::FailedPreconditionError(absl::StrCat(
      "Linux ", host.release, " refused to load the BPF task iterator (", refusal.message(), "). ",
      absl::IsPermissionDenied(refusal)
          ? "Run torchbpf as the host's root, outside any user namespace, seccomp filter or kernel lockdown."
          : "It needs Linux 5.10 or later.",
      " Add --verbose for the kernel's own words."));
}

void RaiseLimits() {
  for (const auto resource : {RLIMIT_NOFILE, RLIMIT_MEMLOCK}) {
    rlimit limit{};
    if (getrlimit(resource, &limit) != 0) continue;
    limit.rlim_cur = limit.rlim_max;
    setrlimit(resource, &limit);
  }
}

}  // namespace torchbpf
