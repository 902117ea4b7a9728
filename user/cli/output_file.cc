#include "cli/output_file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <cstdio>
#include <cstdlib>

#include "absl/strings/str_cat.h"
#include "cli/child.h"
#include "cli/console.h"

namespace torchbpf {

FolderRules FolderRulesOfCaller() { return {.trusted = InvokingUser().value_or(User{}).uid}; }

absl::Status OutputFile::Create() {
  if (path_ == "-" || path_ == "/dev/stdout") {
    fd_ = UniqueFd(dup(STDOUT_FILENO));
    return fd_ ? absl::OkStatus() : Failure(ErrnoStatus(errno));
  }
  absl::StatusOr<UniqueFd> folder = OpenFolderOf(path_, FolderRulesOfCaller());
  if (!folder.ok()) return Failure(folder.status());
  folder_ = *std::move(folder);
  name_ = absl::StrCat(PathOfFd(folder_.get()), "/", Basename(path_));
  const UniqueFd present(open(name_.c_str(), O_PATH | O_NOFOLLOW | O_CLOEXEC));
  if (struct stat info{}; fstat(present.get(), &info) == 0 && !S_ISREG(info.st_mode) && !S_ISLNK(info.st_mode)) {
    if (!FolderRulesOfCaller().Trusts(info.st_uid)) {
      return Failure(absl::PermissionDeniedError("it is another user's, and no file"));
    }
    fd_ = UniqueFd(open(PathOfFd(present.get()).c_str(), O_WRONLY | O_CLOEXEC | O_NOCTTY));
  } else {
    std::string name = name_ + ".XXXXXX";
    fd_ = UniqueFd(mkostemp(name.data(), O_CLOEXEC));
    if (fd_) temporary_ = name;
  }
  return fd_ ? absl::OkStatus() : Failure(ErrnoStatus(errno));
}

absl::Status OutputFile::Commit(absl::string_view data) {
  if (const absl::Status status = WriteAll(fd_.get(), data); !status.ok()) return Failure(status);
  if (temporary_.empty()) return absl::OkStatus();
  // The file is private, and its reader is to need no sudo.
  if (const std::optional<User> user = InvokingUser(); user && fchown(fd_.get(), user->uid, user->gid) != 0) {
    Say(absl::StrCat(path_, " stays root's: ", ErrnoStatus(errno).message()));
  }
  if (fsync(fd_.get()) != 0 || std::rename(temporary_.c_str(), name_.c_str()) != 0) {
    return Failure(ErrnoStatus(errno));
  }
  temporary_.clear();
  return absl::OkStatus();
}

absl::Status OutputFile::CreateAndCommit(absl::string_view data) {
  const absl::Status status = Create();
  return status.ok() ? Commit(data) : status;
}

absl::Status OutputFile::Failure(const absl::Status& cause) const {
  return absl::UnavailableError(
      absl::StrCat("cannot write ", path_, ": ", cause.message(), ". Give -o another file, or - for standard output."));
}

absl::Status MakeOutputFolder(const std::string& path) {
  const std::string trimmed = path.substr(0, path.find_last_not_of('/') + 1);
  const absl::StatusOr<UniqueFd> parent = OpenFolderOf(trimmed, FolderRulesOfCaller());
  if (!parent.ok()) return parent.status();
  const std::string name(Basename(trimmed));
  if (mkdirat(parent->get(), name.c_str(), S_IRWXU) != 0) {
    return errno == EEXIST ? absl::AlreadyExistsError("it exists") : ErrnoStatus(errno);
  }
  const UniqueFd made(openat(parent->get(), name.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  const std::optional<User> user = InvokingUser();
  if (user && fchown(made.get(), user->uid, user->gid) != 0) Say(path + " stays root's");
  return absl::OkStatus();
}

}  // namespace torchbpf
