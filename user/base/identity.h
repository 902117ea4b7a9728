// The user for whom root acts.
#pragma once

#include <grp.h>
#include <unistd.h>

#include <string>
#include <vector>

namespace torchbpf {

struct Identity {
  uid_t uid = 0;
  gid_t gid = 0;
  std::vector<gid_t> groups;
  std::vector<std::string> variables;  // Such as "HOME=/home/ada".

  // For good, so it is for a child that has just been forked.
  bool Assume() const { return setgroups(groups.size(), groups.data()) == 0 && setgid(gid) == 0 && setuid(uid) == 0; }
};

}  // namespace torchbpf
