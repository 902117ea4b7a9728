#include "cli/output_file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <cstdio>
#include <cstdlib>

#include "absl/strings/str_cat.h"
#include "cli/child.h"
#include "cli/console.h"

namespace torchbpf {

absl::Status OutputFile::Create() {
  struct stat info {};
  const bool exists = lstat(path_.c_str(), &info) == 0;
  if (path_ == "-" || path_ == "/dev/stdout") {
    fd_ = UniqueFd(dup(STDOUT_FILENO));
  } else if (exists && !S_ISREG(info.st_mode) && !S_ISLNK(info.st_mode)) {
    fd_ = UniqueFd(open(path_.c_str(), O_WRONLY | O_CLOEXEC | O_NOFOLLOW | O_NOCTTY));
  } else {
    std::string name = path_ + ".XXXXXX";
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
  if (fsync(fd_.get()) != 0 || std::rename(temporary_.c_str(), path_.c_str()) != 0) {
    return Failure(ErrnoStatus(errno));
  }
  temporary_.clear();
  return absl::OkStatus();
}

absl::Status OutputFile::Failure(const absl::Status& cause) const {
  return absl::UnavailableError(
      absl::StrCat("cannot write ", path_, ": ", cause.message(), ". Give -o another file, or - for standard output."));
}

void GiveToInvokingUser(const std::string& folder) {
  const std::optional<User> user = InvokingUser();
  const UniqueFd handle(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  if (user && fchown(handle.get(), user->uid, user->gid) != 0) Say(folder + " stays root's");
}

}  // namespace torchbpf
