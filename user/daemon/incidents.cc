#include "daemon/incidents.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <filesystem>
#include <map>

#include "absl/cleanup/cleanup.h"
#include "absl/time/clock.h"
#include "base/folders.h"
#include "base/text.h"

namespace torchbpf {
namespace {

constexpr absl::string_view kPrefix = "incident-";
constexpr absl::string_view kSuffix = ".json";
constexpr const char* kUnfinished = ".unfinished";

}  // namespace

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

absl::StatusOr<std::string> IncidentStore::Save(absl::string_view label, absl::string_view data) {
  if (data.size() > limit_) {
    return absl::ResourceExhaustedError(absl::StrCat("at ", data.size(), " bytes it is larger than --max-disk"));
  }
  const std::string name =
      absl::StrCat(kPrefix, absl::FormatTime("%Y%m%dT%H%M%E6SZ-", absl::Now(), absl::UTCTimeZone()), label, kSuffix);
  // A file with no name leaves nothing behind if we are killed. Not every file system has them.
  UniqueFd file(openat(folder_.get(), ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, S_IRUSR | S_IWUSR));
  const bool nameless = static_cast<bool>(file);
  if (!nameless) {
    file = UniqueFd(openat(folder_.get(), kUnfinished, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, S_IRUSR | S_IWUSR));
  }
  if (!file) return ErrnoStatus(errno);
  const absl::Cleanup tidy = [this] { unlinkat(folder_.get(), kUnfinished, 0); };
  if (const absl::Status status = WriteAll(file.get(), data); !status.ok()) return status;
  if (fsync(file.get()) != 0 ||
      (nameless ? linkat(AT_FDCWD, PathOfFd(file.get()).c_str(), folder_.get(), name.c_str(), AT_SYMLINK_FOLLOW)
                : renameat(folder_.get(), kUnfinished, folder_.get(), name.c_str())) != 0) {
    return ErrnoStatus(errno);
  }
  fsync(folder_.get());
  Trim();
  return absl::StrCat(path_, "/", name);
}

// Other files in the folder are neither counted nor touched.
void IncidentStore::Trim() {
  std::multimap<std::filesystem::file_time_type, std::pair<std::string, uint64_t>> files;
  uint64_t total = 0;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(PathOfFd(folder_.get()), error), end; !error && entry != end;
       entry.increment(error)) {
    std::error_code gone;
    const std::string name = entry->path().filename();
    const uint64_t size = entry->file_size(gone);
    if (gone || !absl::StartsWith(name, kPrefix) || !absl::EndsWith(name, kSuffix)) continue;
    files.emplace(entry->last_write_time(gone), std::pair(name, size));
    total += size;
  }
  for (; total > limit_ && files.size() > 1; files.erase(files.begin())) {
    unlinkat(folder_.get(), files.begin()->second.first.c_str(), 0);
    total -= files.begin()->second.second;
  }
}

}  // namespace torchbpf
