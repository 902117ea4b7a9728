#include "base/files.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>

#include <array>
#include <cerrno>
#include <climits>
#include <memory>
#include <system_error>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"

namespace torchbpf {

absl::Status ErrnoStatus(int error) { return {absl::ErrnoToStatusCode(error), std::generic_category().message(error)}; }

absl::StatusOr<std::string> ReadAll(int fd, size_t limit) {
  std::string data;
  std::array<char, 32768> buffer;
  while (true) {
    const ssize_t size = read(fd, buffer.data(), buffer.size());
    if (size == 0) return data;
    // A BPF iterator answers EAGAIN when it has skipped a million objects, and goes on at the next read.
    if (size < 0 && (errno == EINTR || errno == EAGAIN)) continue;
    if (size < 0) return ErrnoStatus(errno);
    if (data.size() + size > limit) return absl::ResourceExhaustedError(absl::StrCat("over ", limit >> 20, " MB"));
    data.append(buffer.data(), size);
  }
}

absl::StatusOr<std::string> ReadFile(const std::string& path, size_t limit) {
  const UniqueFd fd(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOCTTY));
  if (!fd) return ErrnoStatus(errno);
  return ReadAll(fd.get(), limit);
}

absl::Status WriteAll(int fd, absl::string_view data) {
  while (!data.empty()) {
    const ssize_t size = write(fd, data.data(), data.size());
    if (size < 0 && errno != EINTR) return ErrnoStatus(errno);
    if (size > 0) data.remove_prefix(size);
  }
  return absl::OkStatus();
}

std::string ReadLink(const std::string& path) {
  std::array<char, PATH_MAX> target;
  const ssize_t size = readlink(path.c_str(), target.data(), target.size());
  return size > 0 ? std::string(target.data(), size) : std::string();
}

std::vector<int> NumberedEntries(const std::string& folder, size_t limit) {
  std::vector<int> numbers;
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(opendir(folder.c_str()), closedir);
  while (listing && numbers.size() < limit) {
    const dirent* entry = readdir(listing.get());
    if (entry == nullptr) break;
    if (int number = 0; absl::SimpleAtoi(entry->d_name, &number)) numbers.push_back(number);
  }
  return numbers;
}

std::string PathOfFd(int fd) { return absl::StrCat("/proc/self/fd/", fd); }

UniqueFd ReopenRegular(const UniqueFd& handle) {
  struct stat info {};
  if (!handle || fstat(handle.get(), &info) != 0 || !S_ISREG(info.st_mode) || info.st_size == 0) return {};
  return UniqueFd(open(PathOfFd(handle.get()).c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
}

}  // namespace torchbpf
