#pragma once

#include <unistd.h>

#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "base/paths.h"

namespace torchbpf {

class UniqueFd {
 public:
  UniqueFd() = default;
  explicit UniqueFd(int fd) : fd_(fd) {}
  UniqueFd(UniqueFd&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  UniqueFd& operator=(UniqueFd&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~UniqueFd() {
    if (fd_ >= 0) close(fd_);
  }

  int get() const { return fd_; }
  void Release() { fd_ = -1; }  // For when another owner closes it.
  explicit operator bool() const { return fd_ >= 0; }

 private:
  int fd_ = -1;
};

// Both fail with kResourceExhausted past `limit` bytes. The message of any other error is that of errno.
absl::StatusOr<std::string> ReadAll(int fd, size_t limit);
absl::StatusOr<std::string> ReadFile(const std::string& path, size_t limit);

absl::Status WriteAll(int fd, absl::string_view data);

// Empty if `path` is no link.
std::string ReadLink(const std::string& path);

// The entries of a folder whose names are numbers, as in /proc.
std::vector<int> NumberedEntries(const std::string& folder, size_t limit);

// A path by which the open file can be named.
std::string PathOfFd(int fd);

// Opens for reading what an O_PATH descriptor names, if that is a regular file. Opening a FIFO would block, and
// opening a device can act on it.
UniqueFd ReopenRegular(const UniqueFd& handle);

absl::Status ErrnoStatus(int error);

}  // namespace torchbpf
