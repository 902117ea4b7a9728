#pragma once

#include <memory>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"

struct archive;

namespace torchbpf {

// A file's bytes, out of gzip, zstd, xz or bzip2 if it is in one, as a byte stream for RapidJSON. It unpacks a block at
// a time, and gives zeros after the end, an error or `limit` bytes. `file` has to outlive it.
class Unpacker {
 public:
  using Ch = char;

  Unpacker(absl::string_view file, size_t limit);
  Unpacker(const Unpacker&) = delete;
  Unpacker& operator=(const Unpacker&) = delete;

  [[gnu::always_inline]] char Take() { return next_ != end_ || Refill() ? *next_++ : '\0'; }
  // What can be taken without unpacking more, and a way to take some of it.
  absl::string_view Ready() const { return {next_, static_cast<size_t>(end_ - next_)}; }
  void Skip(size_t size) { next_ += size; }
  const char* Peek4() const { return end_ - next_ >= 4 ? next_ : nullptr; }
  size_t Tell() const { return unpacked_ - (end_ - next_); }

  // Whether more was asked for than there is.
  bool exhausted() const { return exhausted_; }
  // Why it ended early. An error completes "cannot read FILE: ".
  const absl::Status& status() const { return status_; }

 private:
  absl::Status Open();
  absl::Status Failure() const;
  bool IsGzip() const;
  bool FailsGzipChecksum() const;
  bool Refill();

  const size_t limit_;
  const absl::string_view file_;
  absl::string_view unread_;
  bool file_exhausted_ = false;
  std::unique_ptr<archive, int (*)(archive*)> archive_;
  absl::Status status_;
  std::string block_;
  const char* next_ = nullptr;
  const char* end_ = nullptr;
  size_t unpacked_ = 0;
  uint32_t checksum_ = 0;
  bool exhausted_ = false;
};

}  // namespace torchbpf
