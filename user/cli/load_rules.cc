#include "cli/load_rules.h"

#include <filesystem>

#include "absl/strings/str_cat.h"
#include "base/files.h"
#include "cli/child.h"
#include "host/accounts.h"
#include "host/job_user.h"

namespace torchbpf {

absl::StatusOr<std::shared_ptr<const Rules>> LoadRules(const std::vector<std::string>& paths) {
  constexpr size_t kMaxFileSize = 1 << 20;
  std::optional<ActAs> caller;
  if (const std::optional<User> user = InvokingUser()) {
    const std::optional<Account> account = FindAccount(user->uid);
    caller.emplace(
        TaskStatus{.uid = user->uid, .gid = user->gid, .groups = account ? GroupsOf(*account) : std::vector<gid_t>()});
    if (!caller->succeeded()) {
      return absl::PermissionDeniedError("cannot take on the rights of sudo's caller to read it");
    }
  }
  std::vector<RuleFile> files;
  for (const std::string& path : paths) {
    if (path.empty()) return absl::InvalidArgumentError("it is empty. Give a TOML file");
    absl::StatusOr<std::string> text = ReadFile(path, kMaxFileSize);
    if (!text.ok()) {
      return absl::InvalidArgumentError(absl::StrCat("cannot read ", path, ": ", text.status().message()));
    }
    files.push_back({std::filesystem::absolute(path).lexically_normal(), *std::move(text)});
  }
  return ParseRules(files);
}

}  // namespace torchbpf
