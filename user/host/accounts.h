// Users, without the C library's look-ups: those load the host's modules, which a static program cannot do safely.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

namespace torchbpf {

struct Account {
  std::string name;
  std::string home;
};

// From /etc/passwd, or else from getent, which knows of LDAP and the like.
std::optional<Account> FindAccount(uid_t uid);

std::vector<gid_t> GroupsOf(const Account& account);

}  // namespace torchbpf
