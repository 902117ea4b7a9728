#include "base/folders.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <climits>

#include "absl/strings/str_cat.h"

namespace torchbpf {

absl::StatusOr<UniqueFd> OpenFolder(absl::string_view path, const FolderRules& rules) {
  constexpr int kMaxLinks = 40;
  UniqueFd folder(open(".", O_PATH | O_CLOEXEC));
  std::string rest(path);
  for (int links = 0; !rest.empty();) {
    const std::string name = rest[0] == '/' ? "/" : rest.substr(0, rest.find('/'));
    rest.erase(0, rest.find_first_not_of('/', name.size()));
    const int refusal = rules.create != 0 && mkdirat(folder.get(), name.c_str(), rules.create) != 0 ? errno : ENOENT;
    UniqueFd next(openat(folder.get(), name.c_str(), O_PATH | O_NOFOLLOW | O_CLOEXEC));
    struct stat info {};
    if (!next || fstat(next.get(), &info) != 0) return ErrnoStatus(errno == ENOENT ? refusal : errno);
    if (S_ISDIR(info.st_mode)) {
      folder = std::move(next);
      continue;
    }
    if (!S_ISLNK(info.st_mode) || ++links > kMaxLinks) return ErrnoStatus(S_ISLNK(info.st_mode) ? ELOOP : ENOTDIR);
    if (!rules.Trusts(info.st_uid)) {
      return absl::PermissionDeniedError(absl::StrCat(name, " is a symbolic link of user ", info.st_uid));
    }
    std::string target(PATH_MAX, '\0');
    target.resize(std::max<ssize_t>(readlinkat(next.get(), "", target.data(), target.size()), 0));
    rest = absl::StrCat(target, "/", rest);
  }
  return folder;
}

absl::StatusOr<UniqueFd> OpenFolderOf(absl::string_view path, const FolderRules& rules) {
  return OpenFolder(path.substr(0, path.rfind('/') + 1), rules);
}

}  // namespace torchbpf
