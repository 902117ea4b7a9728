#include "host/accounts.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/files.h"
#include "base/subprocess.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxAccountsSize = 16 << 20;

// Each line reads "name:password:uid:gid:comment:home:shell".
std::optional<Account> FindIn(absl::string_view table, const std::string& uid) {
  for (const absl::string_view line : absl::StrSplit(table, '\n')) {
    const std::vector<std::string> fields = absl::StrSplit(line, ':');
    if (fields.size() >= 6 && fields[2] == uid) return Account{fields[0], fields[5]};
  }
  return std::nullopt;
}

}  // namespace

std::optional<Account> FindAccount(uid_t uid) {
  const std::string number = absl::StrCat(uid);
  if (auto account = FindIn(ReadFile("/etc/passwd", kMaxAccountsSize).value_or(""), number)) return account;
  return FindIn(OutputOf({"/usr/bin/getent", "passwd", number}, {.time = 2 * kSecond}).value_or(""), number);
}

std::vector<gid_t> GroupsOf(const Account& account) {
  const std::string answer = OutputOf({"/usr/bin/id", "-G", "--", account.name}).value_or("");
  std::vector<gid_t> groups;
  for (const absl::string_view word : absl::StrSplit(answer, ' ')) {
    if (gid_t group = 0; absl::SimpleAtoi(word, &group)) groups.push_back(group);
  }
  return groups;
}

}  // namespace torchbpf
