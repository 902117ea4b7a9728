#include "host/library_copies.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <algorithm>

namespace torchbpf {
namespace {

constexpr size_t kChunk = 256 << 10;

struct Place {
  std::string folder;
  uint64_t reserve = 0;
};

Place& PlaceOfCopies() {
  static Place place;
  return place;
}

}  // namespace

void KeepCopiesIn(const std::string& folder, uint64_t reserve) { PlaceOfCopies() = {folder, reserve}; }

UniqueFd NewCopy() {
  const Place& place = PlaceOfCopies();
  struct statfs disk {};
  if (statfs(place.folder.c_str(), &disk) == 0 && disk.f_bavail * disk.f_bsize > place.reserve) {
    if (UniqueFd file(open(place.folder.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, S_IRUSR | S_IWUSR)); file) return file;
  }
  return UniqueFd(memfd_create("copy", MFD_CLOEXEC));
}

uint64_t MemoryOfCopy(int fd) {
  struct statfs disk {};
  struct stat info {};
  const bool in_memory = fstatfs(fd, &disk) == 0 && disk.f_type == TMPFS_MAGIC && fstat(fd, &info) == 0;
  return in_memory && info.st_nlink == 0 ? info.st_blocks * S_BLKSIZE : 0;
}

bool SameCopies(int left, int right) {
  const off_t size = lseek(left, 0, SEEK_END);
  if (size != lseek(right, 0, SEEK_END)) return false;
  const auto next_data = [size](int fd, off_t from) {
    const off_t found = lseek(fd, from, SEEK_DATA);
    return found >= 0 ? found : size;
  };
  std::string ours(kChunk, '\0');
  std::string theirs(kChunk, '\0');
  for (off_t at = 0; (at = std::min(next_data(left, at), next_data(right, at))) < size; at += kChunk) {
    const ssize_t got = pread(left, ours.data(), kChunk, at);
    if (got <= 0 || got != pread(right, theirs.data(), kChunk, at) || ours != theirs) return false;
  }
  return true;
}

}  // namespace torchbpf
