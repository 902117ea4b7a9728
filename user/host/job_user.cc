#include "host/job_user.h"

#include <sched.h>
#include <sys/fsuid.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <algorithm>

namespace torchbpf {
namespace {

constexpr uint32_t kPastFileModes = CAP_TO_MASK(CAP_DAC_OVERRIDE) | CAP_TO_MASK(CAP_DAC_READ_SEARCH);

// The raw syscalls change only the calling thread, where the C library's would change them all.
bool CallWithCapabilities(int number, CapabilitySets& sets) {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  return syscall(number, &header, sets.data()) == 0;
}

bool SetGroups(const std::vector<gid_t>& groups) { return syscall(SYS_setgroups, groups.size(), groups.data()) == 0; }

std::vector<gid_t> OwnGroups() {
  std::vector<gid_t> groups(std::max(getgroups(0, nullptr), 0));
  getgroups(static_cast<int>(groups.size()), groups.data());
  return groups;
}

}  // namespace

ActAs::ActAs(const TaskStatus& user) : groups_(OwnGroups()) {
  const bool known = CallWithCapabilities(SYS_capget, capabilities_);
  // The kernel does this by itself only when root becomes someone else.
  CapabilitySets fewer = capabilities_;
  if (user.uid != 0) fewer[0].effective &= ~kPastFileModes;
  const bool is_us = user.uid == geteuid();
  const bool nothing_to_drop = fewer[0].effective == capabilities_[0].effective;
  if (is_us && nothing_to_drop && (capabilities_[0].effective & CAP_TO_MASK(CAP_SETGID)) == 0) {
    succeeded_ = true;
    return;
  }
  if (!known) return;
  changed_ = true;
  const bool grouped = groups_ == user.groups || SetGroups(user.groups);
  setfsgid(user.gid);
  setfsuid(user.uid);
  succeeded_ = (CallWithCapabilities(SYS_capset, fewer) || nothing_to_drop) &&
               (is_us || (grouped && static_cast<uid_t>(setfsuid(-1)) == user.uid &&
                          static_cast<gid_t>(setfsgid(-1)) == user.gid));
}

ActAs::~ActAs() {
  if (!changed_) return;
  setfsuid(geteuid());
  setfsgid(getegid());
  SetGroups(groups_);
  CallWithCapabilities(SYS_capset, capabilities_);
}

bool BecomeUser(const TaskStatus& user, const UniqueFd& user_namespace) {
  CapabilitySets held{};
  CallWithCapabilities(SYS_capget, held);
  const bool is_us = user.uid == geteuid();
  // Only the owner of a namespace may enter it without CAP_SYS_ADMIN, and a job can run under another of their ids.
  prctl(PR_SET_KEEPCAPS, 1);
  const bool changed = (OwnGroups() == user.groups || SetGroups(user.groups)) &&
                       syscall(SYS_setresgid, user.gid, user.gid, user.gid) == 0 &&
                       syscall(SYS_setresuid, user.uid, user.uid, user.uid) == 0;
  if (!changed && !is_us) return false;
  CallWithCapabilities(SYS_capset, held);
  const bool entered = user_namespace && setns(user_namespace.get(), CLONE_NEWUSER) == 0;
  // It still has a copy of all that we know of other users' jobs.
  prctl(PR_SET_DUMPABLE, 0);
  CapabilitySets none{};
  return CallWithCapabilities(SYS_capset, none) || (!entered && held[0].permitted == 0);
}

}  // namespace torchbpf
