#include "daemon/incidents.h"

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

constexpr size_t kMaxFiles = 1 << 20;
constexpr size_t kMaxUnsaved = 128 << 20;
constexpr const char* kUnfinished = ".unfinished";

}  // namespace

absl::StatusOr<std::vector<IncidentName>> ListIncidents(const std::string& folder) {
  std::vector<IncidentName> names;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end;
       !error && entry != end && names.size() < kMaxFiles; entry.increment(error)) {
    if (std::optional<IncidentName> name = IncidentName::Parse(entry->path().filename().string())) {
      names.push_back(*std::move(name));
    }
  }
  if (error) return ErrnoStatus(error.value());
  std::ranges::sort(names, {}, &IncidentName::time);
  return names;
}

absl::StatusOr<IncidentStore> IncidentStore::Open(const std::string& folder, uint64_t limit) {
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
  return IncidentStore(std::filesystem::absolute(folder, ignored), std::move(handle), limit);
}

absl::Status IncidentStore::Reopen() {
  struct stat named {};
  struct stat held {};
  if (stat(path_.c_str(), &named) == 0 && fstat(folder_.get(), &held) == 0 && named.st_ino == held.st_ino &&
      named.st_dev == held.st_dev && held.st_nlink > 0) {
    return absl::OkStatus();
  }
  absl::StatusOr<IncidentStore> again = Open(path_, limit_);
  if (again.ok()) folder_ = std::move(again->folder_);
  return again.status();
}

absl::StatusOr<std::string> IncidentStore::Save(const IncidentName& name, std::string data) {
  unsaved_.remove_if([&](const Unsaved& old) { return old.name.time == name.time; });
  absl::StatusOr<std::string> path = Write(name, data);
  if (path.ok()) return path;
  unsaved_.push_back({name, std::move(data)});
  size_t total = 0;
  for (const Unsaved& kept : unsaved_) total += kept.data.size();
  while (total > kMaxUnsaved && unsaved_.size() > 1) {
    auto first = std::ranges::find(unsaved_, kDied, [](const Unsaved& kept) { return kept.name.kind; });
    if (first == unsaved_.end()) first = unsaved_.begin();
    total -= first->data.size();
    unsaved_.erase(first);
  }
  return path;
}

std::vector<std::pair<IncidentName, std::string>> IncidentStore::SaveKept() {
  std::vector<std::pair<IncidentName, std::string>> written;
  bool failed = false;
  unsaved_.remove_if([&](const Unsaved& kept) {
    if (failed || kept.data.size() > limit_) return false;
    absl::StatusOr<std::string> path = Write(kept.name, kept.data);
    failed = !path.ok();
    if (!failed) written.emplace_back(kept.name, *std::move(path));
    return !failed;
  });
  return written;
}

absl::StatusOr<std::string> IncidentStore::Write(const IncidentName& name, absl::string_view data) {
  absl::Status status = Reopen();
  const bool is_new = std::ranges::count(OnDisk(), name.time, &IncidentName::time) == 0;
  if (status.ok()) status = WriteFile(name, data);
  if (!status.ok()) {
    ++failures_;
    return status;
  }
  saved_ += static_cast<uint64_t>(is_new);
  Trim(name);
  return absl::StrCat(path_, "/", name.File());
}

absl::Status IncidentStore::WriteFile(const IncidentName& name, absl::string_view data) {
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

std::vector<IncidentName> IncidentStore::List() const {
  std::vector<IncidentName> names = OnDisk();
  for (const Unsaved& kept : unsaved_) {
    std::erase_if(names, [&](const IncidentName& name) { return name.time == kept.name.time; });
    names.push_back(kept.name);
  }
  std::ranges::stable_sort(names, {}, &IncidentName::time);
  return names;
}

absl::StatusOr<Snapshot> IncidentStore::Read(const IncidentName& name) const {
  for (const Unsaved& kept : unsaved_) {
    if (kept.name.File() == name.File()) return ParseSnapshot(kept.data);
  }
  const absl::StatusOr<std::string> bytes =
      ReadFile(absl::StrCat(PathOfFd(folder_.get()), "/", name.File()), kMaxSnapshotSize);
  return bytes.ok() ? ParseSnapshot(*bytes) : bytes.status();
}

// Other files in the folder are neither counted nor touched. Jobs crash far more often than they hang, so those that
// only died get at most half of the room.
void IncidentStore::Trim(const IncidentName& newest) {
  std::vector<IncidentName> names = OnDisk();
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
