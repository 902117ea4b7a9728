#include "daemon/own_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>

#include "absl/cleanup/cleanup.h"
#include "base/folders.h"
#include "base/text.h"
#include "snapshot/snapshot_file.h"

namespace torchbpf {
namespace {

constexpr const char* kUnfinished = ".unfinished";

}  // namespace

absl::StatusOr<OwnFolder> OwnFolder::Open(const std::string& folder, uint64_t limit) {
  std::error_code ignored;
  const absl::StatusOr<UniqueFd> found = OpenFolder(folder, {.create = S_IRWXU});
  UniqueFd handle(found.ok() ? openat(found->get(), ".", O_RDONLY | O_CLOEXEC) : -1);
  if (!handle || faccessat(handle.get(), ".", W_OK, 0) != 0) {
    return absl::InvalidArgumentError(absl::StrCat("cannot keep incidents in ", folder, ": ",
                                                   (found.ok() ? ErrnoStatus(errno) : found.status()).message(),
                                                   ". Give --state-dir a folder that can be written."));
  }
  if (flock(handle.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    return absl::AlreadyExistsError(
        absl::StrCat("another daemon uses ", folder, ". Stop it, or give another --state-dir."));
  }
  unlinkat(handle.get(), kUnfinished, 0);
  return OwnFolder(std::filesystem::absolute(folder, ignored), std::move(handle), limit);
}

absl::Status OwnFolder::Reopen() {
  struct stat named {};
  struct stat held {};
  if (stat(path_.c_str(), &named) == 0 && fstat(folder_.get(), &held) == 0 && named.st_ino == held.st_ino &&
      named.st_dev == held.st_dev && held.st_nlink > 0) {
    return absl::OkStatus();
  }
  absl::StatusOr<OwnFolder> again = Open(path_, limit_);
  if (again.ok()) folder_ = std::move(again->folder_);
  return again.status();
}

absl::StatusOr<std::string> OwnFolder::Write(const IncidentName& name, absl::string_view data) {
  absl::Status status = Reopen();
  if (status.ok()) status = WriteFile(name, data);
  if (!status.ok()) return status;
  Trim(name);
  return absl::StrCat(path_, "/", name.File());
}

absl::Status OwnFolder::WriteFile(const IncidentName& name, absl::string_view data) {
  if (data.size() > limit_) {
    return absl::ResourceExhaustedError(absl::StrCat("at ", data.size(), " bytes it is larger than --max-disk"));
  }
  // A file with no name leaves nothing behind if we are killed. Not every file system has them.
  UniqueFd file(openat(folder_.get(), ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, S_IRUSR | S_IWUSR));
  const bool nameless = static_cast<bool>(file);
  if (!nameless) {
    file = UniqueFd(openat(folder_.get(), kUnfinished, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, S_IRUSR | S_IWUSR));
  }
  if (!file) return ErrnoStatus(errno);
  const absl::Cleanup tidy = [this] { unlinkat(folder_.get(), kUnfinished, 0); };
  if (absl::Status status = WriteAll(file.get(), data); !status.ok()) return status;
  if (fsync(file.get()) != 0 ||
      (nameless &&
       linkat(AT_FDCWD, PathOfFd(file.get()).c_str(), folder_.get(), kUnfinished, AT_SYMLINK_FOLLOW) != 0) ||
      renameat(folder_.get(), kUnfinished, folder_.get(), name.File().c_str()) != 0) {
    return ErrnoStatus(errno);
  }
  fsync(folder_.get());
  return absl::OkStatus();
}

absl::StatusOr<std::string> OwnFolder::Read(const IncidentName& name) {
  return ReadFile(absl::StrCat(PathOfFd(folder_.get()), "/", name.File()), kMaxSnapshotSize);
}

// Other files in the folder are neither counted nor touched. Jobs crash far more often than they hang, so those that
// only died get at most half of the room.
void OwnFolder::Trim(const IncidentName& newest) {
  std::vector<IncidentName> names = List();
  std::stable_partition(names.begin(), names.end(),
                        [&](const IncidentName& name) { return name.File() != newest.File(); });
  uint64_t total = 0;
  uint64_t died = 0;
  for (auto name = names.rbegin(); name != names.rend(); ++name) {
    const std::string file = name->File();
    struct stat info {};
    fstatat(folder_.get(), file.c_str(), &info, 0);
    if (name->kind == kDied) died += info.st_size;
    const bool unwanted =
        name != names.rbegin() && (name->time == newest.time || (name->kind == kDied && died > limit_ / 2));
    if (!unwanted) total += info.st_size;
    if (unwanted || total > limit_) unlinkat(folder_.get(), file.c_str(), 0);
  }
}

}  // namespace torchbpf
