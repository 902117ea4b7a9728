#include "kernel/requirements.h"

#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <array>

#include "absl/strings/str_cat.h"

namespace torchbpf {
namespace {

bool HasCapability(int capability) {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
  return syscall(SYS_capget, &header, sets.data()) == 0 &&
         (sets.at(CAP_TO_INDEX(capability)).effective & CAP_TO_MASK(capability)) != 0;
}

}  // namespace

absl::Status CheckPrivileges() {
  if (HasCapability(CAP_SYS_ADMIN) || (HasCapability(CAP_BPF) && HasCapability(CAP_PERFMON))) return absl::OkStatus();
  return absl::PermissionDeniedError(
      geteuid() == 0
          ? "this root user may not load BPF programs. Run torchbpf on the host, or in a container started with "
            "--privileged."
          : "loading BPF programs needs root. Run the same command with sudo.");
}

absl::Status CheckBtf() {
  if (access("/sys/kernel/btf/vmlinux", R_OK) == 0) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "the kernel's type information (BTF) is missing: there is no /sys/kernel/btf/vmlinux. In a container, mount the "
      "host's /sys; otherwise boot a kernel built with CONFIG_DEBUG_INFO_BTF=y, as those of current distributions "
      "are.");
}

absl::Status ExplainRefusal(const absl::Status& refusal) {
  utsname host{};
  uname(&host);
  return absl::FailedPreconditionError(absl::StrCat(
      "Linux ", host.release, " refused to load the BPF task iterator (", refusal.message(), "). ",
      absl::IsPermissionDenied(refusal)
          ? "Run torchbpf as the host's root, outside any user namespace, seccomp filter or kernel lockdown."
          : "torchbpf needs Linux 5.10 or later.",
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
